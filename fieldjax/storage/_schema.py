"""What each record of a model file stands for.

A record's name and the names of its fields are the format, and never change. The classes and
attributes that they point to may. `_classifier_schema.py` has the records of `FieldClassifier`.
"""

import dataclasses

from fieldjax.baselines._bilinear import Bilinear
from fieldjax.baselines._style_mixture import Mixture
from fieldjax.checks._range import TrainingRange
from fieldjax.checks._shifts import ClassEffects
from fieldjax.core._status import Info
from fieldjax.features._subspace import Subspace
from fieldjax.field._class_model import NearestMean
from fieldjax.field._mahalanobis import MahalanobisMqdf
from fieldjax.field._mqdf import Mqdf
from fieldjax.field._rules import Transfer
from fieldjax.field._snt import Style
from fieldjax.kernel._kernel import Kernel
from fieldjax.kernel._rules import UniformModel
from fieldjax.kernel._weighted import ClassKernels, Metric, WeightedModel


@dataclasses.dataclass(frozen=True)
class Entry:
    """One kind of record."""

    cls: type | str  # a dataclass, or the public name of an estimator, which this layer cannot see
    attributes: dict[str, str]  # the attribute that each field is kept in


def fields(same: str, **renamed: str) -> dict[str, str]:
    """Fields that have their attributes' names, split by spaces, and then field="attribute"."""
    return {name: name for name in same.split()} | renamed


ESTIMATOR = fields(
    "verbose classes_ n_features_in_ feature_names_in_ model_",
    output="_sklearn_output_config",
    column_names="_column_names",
    training_range="_training_range",
)
FIELD_ESTIMATOR = ESTIMATOR | fields(
    "field_column on_unfamiliar",
    field_position="_field_at",
    time_position="_time_at",
    categories="_categories",
)
STREAM = fields("rows_seen") | {
    name: f"_{name}"
    for name in ("estimator", "forget", "lag", "state", "times", "latest", "waiting")
}
_FIELD_PAPER = FIELD_ESTIMATOR | fields(
    "beta gamma max_iter rule beta_ gamma_ max_iter_ shortlist_ styles_ fields_ n_iter_ objective_",
    temperature="_temperature",
)
_KERNEL_PAPER = ESTIMATOR | fields(
    "max_prototypes random_state", origin="_origin", cue_parts="_cue_parts"
)
_MQDF = fields("centres axes variances traces n_axes delta smoothing")

SCHEMA = {
    "info": Entry(Info, fields("steps objective status")),
    "subspace": Entry(Subspace, fields("centre axes")),
    "training_range": Entry(
        TrainingRange,
        fields(
            "measured columns mean scale low high narrowest flat_rows commonest margin whole_rows "
            "whole_miss whole_change broad_change group_change row_change"
        ),
    ),
    "class_effects": Entry(ClassEffects, fields("means noise")),
    # The field paper
    "style": Entry(Style, fields("matrix shift status")),
    "transfer": Entry(Transfer, fields("labels rows style")),
    "nearest_mean": Entry(NearestMean, fields("means counts")),
    "mqdf": Entry(Mqdf, _MQDF),
    "mahalanobis_mqdf": Entry(MahalanobisMqdf, _MQDF),
    "field_ncm": Entry("FieldNCM", _FIELD_PAPER),
    "field_qdf": Entry(
        "FieldQDF", _FIELD_PAPER | fields("n_axes delta smoothing snt n_axes_ delta_ smoothing_")
    ),
    # Its baselines
    "mixture_means": Entry(Mixture, fields("means log_shares")),
    "bilinear_factors": Entry(Bilinear, fields("content pooled")),
    "style_mixture": Entry(
        "StyleMixture", FIELD_ESTIMATOR | fields("n_styles rule random_state n_iter_")
    ),
    "bilinear_model": Entry(
        "BilinearModel", FIELD_ESTIMATOR | fields("n_dims variance max_steps variance_")
    ),
    "fisherface": Entry(
        "Fisherface", FIELD_ESTIMATOR | fields("n_components n_principal subspace_")
    ),
    # The kernel paper
    "kernel": Entry(Kernel, fields("a b rho")),
    "kernel_metric": Entry(Metric, fields("a scale linear cues")),
    "class_kernels": Entry(ClassKernels, fields("rho gain noise ridge_gain")),
    "uniform_prototypes": Entry(
        UniformModel,
        fields("prototypes mask kernels scales reference shortlist", logit_scale="temper"),
    ),
    "weighted_prototypes": Entry(
        WeightedModel, fields("metric prototypes labels weights members whitening kernels")
    ),
    "spin_glass_mrf": Entry("SpinGlassMRF", _KERNEL_PAPER),
    "kernel_csc": Entry(
        "KernelCSC", _KERNEL_PAPER | fields("cues prototype_weights reference cascade")
    ),
}
