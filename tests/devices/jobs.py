"""Jobs that need a process of their own, because JAX fixes its devices when it starts."""

import pickle
import sys
import warnings
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import pandas as pd
from sklearn.naive_bayes import GaussianNB

import fieldjax
from experiments.benchmarks._speed_growth import simulated
from experiments.benchmarks._timing import compilations
from fieldjax.classify import _training as classifier
from fieldjax.evaluation import evaluate
from fieldjax.field import _training
from fieldjax.learners._learner import Budget, score_rows
from fieldjax.learners._quadratic import fit_quadratic
from fieldjax.sklearn import (
    FieldClassifier,
    FieldNCM,
    FieldQDF,
    FieldRegressor,
    SpinGlassMRF,
    StyleMixture,
)
from fieldjax.sources import _hosts as hosts

SIZES = [700, 3, 40, 41, 9, 60, 33, 50, 12, 25, 1]


def table(seed=0):
    """Ragged fields in shuffled rows. The odd fields have no row of class "a"."""
    random = np.random.default_rng(seed)
    groups = random.permutation(np.repeat(np.arange(len(SIZES)), SIZES))
    y = random.integers(groups % 2, 4)
    x = 2 * np.eye(4, 5)[y] + random.normal(size=(len(y), 5))
    x += random.normal(size=(len(SIZES), 5))[groups] / 2
    return x.astype(np.float32), np.array(list("abcd"))[y], groups


def summary(model):
    x, _, groups = table(seed=1)
    x, groups = (a[np.isin(groups, [2, 3, 5, 6, 7])] for a in (x, groups))  # one compilation
    result = {"labels": model.predict(x, groups), "objective": model.objective_}
    if model.styles_ is not None:
        order = np.argsort(model.fields_)
        result |= {"ids": model.fields_[order], "matrices": model.styles_.matrix[order]}
    return result | {"means": getattr(model.model_, "centres", model.model_).means}


def train(x, y, groups):
    qdf = FieldQDF(0.3, 0.1, 2, "vdr", n_axes=2, delta=0.5, smoothing=1.0)
    return {"ncm": FieldNCM(0.1, 0.0, 3).fit(x, y, groups), "qdf": qdf.fit(x, y, groups)}


def raw_table(x, groups):
    """Only the odd fields have the category "icy", and all of them lack the last sensor."""
    kind = np.where(x[:, 0] > 1, "wet", np.where((x[:, 1] > 1) & (groups % 2 == 1), "icy", "dry"))
    who = [f"person {g}" for g in groups]
    x = np.c_[x, np.where(groups % 2, -999, x[:, 0] + x[:, 1])]
    return pd.DataFrame(x).add_prefix("x").assign(kind=kind, who=who)


def from_sums(x, y, groups):
    """What `FieldClassifier` learns from all rows, and how many its evidence would see."""
    with (
        mock.patch.object(classifier, "class_episodes", return_value=None),
        mock.patch.object(
            classifier, "_without_validation", side_effect=lambda m, *_: m
        ) as unvalidated,
        mock.patch.multiple(hosts, _SHARED_ROWS=0, episode_rows=lambda _: 20),
        warnings.catch_warnings(action="ignore"),
    ):
        fitted = FieldClassifier(class_weight="balanced", field_column="who")
        model = fitted.fit(raw_table(x, groups), y).model_
    samples, usual, prior = (
        unvalidated.call_args.args[1],
        fitted._training_range,
        model.adapter.style_prior,
    )
    quadratic = fit_quadratic(samples(0, None)._replace(budget=Budget(len(table()[1]), 0, 0)))

    def in_own_units(scores):  # but for the last sensor, whose gaps are filled from the sample
        return np.delete(scores * model.embedding.scale + model.embedding.mean, 5, 1)

    return len(samples.table.y), {
        "names": [*fitted.classes_, *fitted._categories[6], *fitted.profiles_],
        "plan": [model.plan.rows, model.plan.fields],
        "mixes": [model.adapter.mix, model.log_class_weights, [samples.table.dispersion] * 4],
        "range": [usual.low, usual.high, usual.mean, usual.scale, [usual.row_change] * 6],
        "class means": in_own_units(model.class_means),
        "style's means": in_own_units(prior.means @ np.linalg.inv(prior.basis)),
        "style's size": prior.spread.mean(),
        "MQDF's means": in_own_units(
            quadratic.model.centres.means @ np.linalg.inv(quadratic.metric)
        ),
        "profiles' classes": 1.0 * (model.sources.counts > 0),
        "profiles' means": in_own_units(model.sources.moments.mean / model.sources.size[:, None]),
    }


def whole_fits(own=slice(None)):
    """The errors of both main models on new fields, from nested ones. A fifth are shared."""
    x, y, groups = simulated(60, 200, 0)
    weights = np.arange(len(y)) > 0  # so that only one host drops a row
    old, new, levels = np.isin(groups, range(40)[own]), groups >= 40, np.c_[groups // 2, groups]

    def rounded_differently(*arguments, **options):  # as on a GPU
        return score_rows(*arguments, **options) * (1 + 0.01 * jax.process_index())

    with (
        mock.patch.multiple(hosts, _SHARED_ROWS=0, episode_rows=lambda _: 100),
        mock.patch("fieldjax.sources._samples.score_rows", rounded_differently),
    ):
        models = FieldClassifier(), FieldRegressor()
        found = [
            m.fit(x[old], y[old], levels[old], weights[old]).predict(x[new], levels[new])
            for m in models
        ]
    errors = np.mean(found[0] != y[new]), np.mean(abs(found[1] - y[new]))
    return errors, found, [len(model.profiles_) for model in models]


def refusal(job):
    try:
        job()
    except ValueError as error:
        return str(error)


def four_devices():
    jax.config.update("jax_num_cpu_devices", 4)
    from fieldjax.core._batches import Fields, map_fields, map_rows

    x, y, groups = table()
    kernel = SpinGlassMRF(max_prototypes=64).fit(x[:64], y[:64])
    results = {"kernel alone": kernel.predict_proba(x)}

    def device_number(x):
        return 0 * x + jax.lax.axis_index("batch")

    with fieldjax.use_devices():
        models = train(x, y, groups)
        results |= {name: summary(model) for name, model in models.items()}
        results["kernel"] = kernel.predict_proba(x)
        with compilations() as compiled:
            summary(models["ncm"]), kernel.predict_proba(x)
        results["compiled again"] = len(compiled)
        results["devices of rows"] = map_rows(device_number, np.zeros(256), 1)
        results["devices of fields"] = map_fields(
            lambda x, _: (x, device_number(x[:, 0])),
            Fields(np.arange(8), np.arange(64) % 8),
            np.zeros(64),
            1,
        )[1]
    return results


def join(host, port):
    jax.config.update("jax_num_cpu_devices", 2)
    address, host = f"127.0.0.1:{port}", int(host)
    jax.distributed.initialize(
        address, 2, host, coordinator_bind_address=address, cluster_detection_method="deactivate"
    )
    return host


def whole_fits_on_a_host(*place):
    host = join(*place)
    with fieldjax.use_devices():
        found = whole_fits(slice(host, None, 2))
        with compilations() as compiled:
            whole_fits(slice(host, None, 2))
    return *found, len(compiled)


def one_of_two_hosts(*place):
    host, (x, y, groups) = join(*place), table()
    own = [a[groups % 2 == host] for a in (x, y, groups)]
    with fieldjax.use_devices():
        models = train(*own)
        results = {name: summary(model) for name, model in models.items()}
        with mock.patch.object(_training, "choose_settings", return_value={"beta": 0.5 + host}):
            chosen = FieldNCM(gamma=0.0, max_iter=1, rule="bdr").fit(*own)
        results["chosen"] = chosen.beta_, chosen.predict_proba(x)
        results["classifier"] = from_sums(*own)
        results["classifier's ids"] = refusal(lambda: from_sums(*own[:2], own[2] - host))
        results["base"] = refusal(lambda: FieldClassifier(base=GaussianNB()).fit(*own))
        results["columns"] = refusal(lambda: FieldRegressor().fit(own[0][:, host:], own[2], own[2]))
        results["evaluate"] = refusal(lambda: evaluate(FieldNCM(), *own))
        results["unpooled"] = refusal(lambda: StyleMixture().fit(*own))
        results["shared ids"] = refusal(lambda: models["qdf"].fit(*own[:2], own[2] - host))
    results["uneven"] = refusal(fieldjax.use_devices(jax.devices()[1:]).__enter__)
    return results


if __name__ == "__main__":
    warnings.simplefilter("error", UserWarning)
    out, job, *arguments = sys.argv[1:]
    Path(out).write_bytes(pickle.dumps(globals()[job](*arguments)))
