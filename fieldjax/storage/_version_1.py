"""Turns the tree of a version 1 file, which had the classes' own names, into one of version 2."""

from collections.abc import Callable
from typing import Any

from fieldjax.core._archive import Record, map_records

Migration = Callable[[dict[str, Any]], Record]  # from a record's fields, themselves migrated

_PRIVATE = {
    "_sklearn_output_config": "output",
    "_field_at": "field_position",
    "_temperature": "temperature",
    "_origin": "origin",
    "_cue_parts": "cue_parts",
}


def renaming(name: str, /, **renamed: str) -> Migration:
    """The migration to a record called `name`, with old="new" for the fields that changed."""
    names = _PRIVATE | renamed
    return lambda fields: Record(name, {names.get(k, k): value for k, value in fields.items()})


MIGRATIONS = {
    "Subspace": renaming("subspace"),
    "Style": renaming("style"),
    "NearestMean": renaming("nearest_mean"),
    "Mqdf": renaming("mqdf"),
    "MahalanobisMqdf": renaming("mahalanobis_mqdf"),
    "FieldNCM": renaming("field_ncm"),
    "FieldQDF": renaming("field_qdf"),
    "Mixture": renaming("mixture_means"),
    "Bilinear": renaming("bilinear_factors"),
    "StyleMixture": renaming("style_mixture"),
    "BilinearModel": renaming("bilinear_model"),
    "Fisherface": renaming("fisherface"),
    "Kernel": renaming("kernel"),
    "Metric": renaming("kernel_metric"),
    "ClassKernels": renaming("class_kernels"),
    "UniformModel": renaming("uniform_prototypes", temper="logit_scale"),
    "WeightedModel": renaming("weighted_prototypes"),
    "SpinGlassMRF": renaming("spin_glass_mrf"),
    "KernelCSC": renaming("kernel_csc"),
}


def migrate(tree: Record, migrations: dict[str, Migration]) -> tuple[Record, dict[str, Any]]:
    """The tree in version 2, and the notes that the command line kept among its attributes."""

    def one(record: Record) -> Record:
        fields = dict(record.fields)
        if (cues := fields.pop("_source", {}).get("cues")) and record.name == "KernelCSC":
            fields["cues"] = cues  # their names, which the argument could not hold then
        return migrations[record.name](fields)

    return map_records(one, tree), tree.fields.get("_source", {})
