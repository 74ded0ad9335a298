"""A version 2 `FieldClassifier`, as one of version 3, but without its third view."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fieldjax.core._archive import Record

_VIEWS = 2  # the third aligned a field's whole covariance
Old = dict[str, Any]  # a record's fields, themselves migrated


def _embedding(old: Old) -> Record:
    return Record("embedding", old | {"furthest": 100.0, "kept": np.arange(len(old["columns"]))})


def _views(old: Old) -> Record:
    scaled = Record("standardised_view", {"variance": np.diagonal(old["covariance"]).copy()})
    maps = (scaled,) * (old["views"] > 1)
    return Record("views", {"maps": maps, "copy_distance": old["copy_distance"]})


def _kernel(old: Old) -> Record:
    return Record("kernel_machine", old | {"intercepts": np.zeros_like(old["coefficients"][0])})


def _chain(old: Old) -> Record:
    shared = {name: old[name] for name in ("affinity", "temperature")}
    parts = {
        k: Record("markov", shared | {"weight": old[f"{k}_weight"]}) for k in ("inner", "final")
    }
    return Record("chain", parts | {"autocorrelation": old["autocorrelation"]})


def _blend(old: Old) -> Record:
    def functions(kind: str) -> tuple[Record, ...]:
        return tuple(Record("function", {"name": name}) for name in old[kind])

    return Record("blend", old | {kind: functions(kind) for kind in ("terms", "statistics")})


def _runs(adapter: Old) -> Record:
    """The mix was free in the raw view, and then fixed in each view."""
    priors = {name: a[:_VIEWS] for name, a in adapter["priors"].fields.items()}
    views = np.array([0, *range(len(priors["mix"]))], np.int32)
    slack = np.array([np.inf, *[adapter["slack"]] * len(priors["mix"])], np.float32)
    fixed = {"mix": np.tile(adapter["mix"], (len(views), 1)), "slack": slack, "rounds": 12}
    free = {name: priors[name][views] for name in ("mix", "concentration")}
    mixes = {"free": Record("free_mix", free), "fixed": Record("fixed_mix", fixed)}
    steps = {"steps": int(adapter.get("most_steps", 24)), "ramp": 6, "damping": 1 / 3}
    limits = {"stray_misfit": adapter.get("stray_misfit", 6.0), "settled": 3e-3}
    return Record(
        "runs",
        {
            "styles": Record("style_prior", priors),
            "views": views,
            "evidence_weights": np.eye(len(views) - 1, dtype=np.float32)[views],
            "style_weights": adapter["style_weights"][: len(views)],
            "mixes": Record("any_mix", mixes),
            "config": Record("inference", steps | limits),
        },
    )


def _with_one_evidence(old: Old, geometry: Old) -> Old:
    """Single rows pooled three terms. The training mix and the style model now join the evidence.

    The style model's likelihood becomes a linear classifier, with the classes' mean variance.
    """
    blend = old["blend"].fields
    names = [term.fields["name"] for term in blend["terms"]]
    evidence, marginal, mix = np.pad(blend["single"], (0, 3))[:3] / blend["single"][:2].sum()
    precision = 1 / (1 + (geometry["factors"] ** 2).sum(1).mean() * geometry["spread"])
    slopes = geometry["means"] * precision
    intercepts = -(slopes * geometry["means"]).sum(1) / 2
    linear = Record(
        "linear", {"coefficients": geometry["basis"] @ slopes.T, "intercepts": intercepts}
    )

    def biased(pool: Record) -> Record:
        return Record(
            pool.name, pool.fields | {"bias": pool.fields["bias"] + mix * np.log(geometry["mix"])}
        )

    pools = list(old["evidence"][:_VIEWS])
    if pools:  # a model of the user's own evidence has none
        classifiers, weights, bias = (
            pools[0].fields[k] for k in ("classifiers", "weights", "bias")
        )
        weights = np.append(evidence * weights, marginal)
        parts = {"classifiers": (*classifiers, linear), "weights": weights, "bias": evidence * bias}
        pools[0] = Record("evidence", parts)

    weights = blend["weights"].copy()
    weights[:, 0] += weights[:, names.index("marginal")]
    has_evidence = [name.endswith(("evidence", "posterior")) for name in names]
    weights[:, names.index("training mix")] -= mix * weights[:, has_evidence].sum(1)
    single = blend["single"][:2].sum(keepdims=True)
    return {
        "evidence": tuple(map(biased, pools)),
        "calibration": old["calibration"] and biased(old["calibration"]),
        "blend": Record("blend", blend | {"single": single, "weights": weights}),
    }


def _model(old: Old) -> Record:
    adapter = old["adapter"].fields
    geometry = Record("style_prior", {name: a[0] for name, a in adapter["priors"].fields.items()})
    old = old | _with_one_evidence(old, geometry.fields)
    parts = {"views": old["reference"], "runs": _runs(adapter), "geometry": geometry}
    parts |= {name: adapter[name] for name in ("mix", "usual_size", "chain")}
    parts |= {"blend": old["blend"], "adapts": old["adapts"], "label_prior": None}
    parts["locality"] = np.float32(0.9)  # known labels were trusted on every table
    same = [
        "embedding",
        "evidence",
        "calibration",
        "log_class_weights",
        "class_means",
        "trust",
        "validation",
    ]
    more = {"adapter": Record("adapter", parts), "plan": None, "levels": None, "sources": None}
    return Record("field_model", {name: old[name] for name in same} | more)


def _memory(old: Old) -> Record:
    """The rows' signs were not kept, so they are those of rows that are sure of their labels."""
    counts, total = old["counts"], old["sums"].sum(0)
    size, zero = counts.sum(), np.float32(0)
    log_shares = np.log(counts / (size + 1e-12) + 1e-3, dtype=np.float32)
    signs = {
        "log_evidence": size * log_shares,
        "best_log_evidence": zero,
        "probabilities": np.stack([counts, counts]),
        "entropy": np.zeros(2, np.float32),
        "log_misfit": zero,
        "reach": zero,
    }
    moments = {"mean": total, "square": np.diagonal(old["products"]).copy(), "median": total}
    parts = {"moments": Record("moments", moments), "signs": Record("signs", signs)}
    return Record("memory", {"counts": counts, "sums": old["sums"]} | parts)


def _stream_state(old: Old) -> Record:
    same = {name: old[name] for name in ("rows", "weights", "known", "links")}
    return Record("stream_state", same | {"given": old["evidence"], "memory": old["earlier"]})


def _stream(old: Old) -> Record:
    """The waiting rows had their probabilities, after class weights."""
    feed, weights = (
        old["feed"].fields,
        old["estimator"].fields["model_"].fields["log_class_weights"],
    )

    def answers(p: np.ndarray | None) -> Record:
        log_p = np.zeros((0, len(weights))) if p is None else np.log(p + 1e-300) - weights * (p > 0)
        log_p -= np.logaddexp.reduce(log_p, 1, keepdims=True)
        return Record(
            "answers", {"log_probabilities": log_p, "strangeness": np.ones((len(log_p), 2))}
        )

    waiting = Record("feed", feed | {"waiting": answers(feed["waiting"])})
    return Record("field_stream", old | {"feed": waiting, "latest": answers(None)})


_MIGRATIONS: dict[str, Callable[[Old], Record]] = {
    "embedding": _embedding,
    "reference": _views,
    "kernel_ridge": _kernel,
    "chain": _chain,
    "blend": _blend,
    "field_model": _model,
    "earlier_rows": _memory,
    "stream_state": _stream_state,
    "field_stream": _stream,
}


def migrate(record: Record) -> Record:
    return _MIGRATIONS[record.name](record.fields) if record.name in _MIGRATIONS else record
