import contextlib
import http.client
import json
import runpy
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from sklearn.ensemble import ExtraTreesRegressor

from experiments.benchmarks._timing import compilations
from fieldjax.sklearn import FieldClassifier, FieldRegressor

MODELS = {
    "classifier": FieldClassifier(on_unfamiliar="predict"),
    "regressor": FieldRegressor(on_unfamiliar="predict"),
    "base": FieldRegressor(base=ExtraTreesRegressor(4), ordered=True, on_unfamiliar="predict"),
}


@pytest.mark.usefixtures("light_fit")
@pytest.mark.parametrize(
    ("name", "max_rows", "calls"),
    [
        ("classifier", 256, 40),
        *(pytest.param(name, 1100, 1000, marks=pytest.mark.slow) for name in MODELS),
    ],
)
def test_requests_of_random_sizes_compile_nothing(vowel, name, max_rows, calls):
    model = MODELS[name].fit(vowel.train.x, vowel.train.y, vowel.train.g).warm_up(max_rows)
    own = ["predict_set", "novelty"] if name == "classifier" else ["predict_interval"]
    methods, random = (
        ["predict", "transform", "diagnose", "suggest", *own],
        np.random.default_rng(0),
    )
    with compilations() as compiled, warnings.catch_warnings(action="ignore"):
        profile = model.profile(vowel.test.x[:66], vowel.test.y[:66])
        streams = model.stream(), model.stream(forget=0.01, lag=2, profile=profile)
        for k in range(calls):
            rows = random.integers(462, size=random.choice([1, *random.integers(1, max_rows, 3)]))
            x = vowel.test.x[rows].astype(random.choice(["f4", "f8"]))
            groups = np.arange(len(x)) % random.choice([1, 1, 3, 200, max_rows])
            known = np.where(
                random.random(len(x)) < random.choice([0, 0.2]), vowel.test.y[rows], np.nan
            )
            profiles = {0: profile} if random.random() < 0.3 else None
            getattr(model, methods[k % len(methods)])(x, groups, known, profiles=profiles)
            if k % 4 == 0:
                model.predict(x)
                model.profile(x, known)
                streams[k % 8 // 4].predict(x, known)
        for stream in streams:
            stream.predict(known=[1])
            stream.profile()
    assert not compiled


def test_max_rows_must_be_a_count(light_classifier):
    with pytest.raises(ValueError, match="whole number above 0"):
        light_classifier.warm_up(0)


def test_the_example_service_answers_from_several_threads(vowel, light_classifier):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "serve.py"))
    server = example["make_server"](light_classifier, port=0)

    def post(rows):
        connection = http.client.HTTPConnection(*server.server_address, timeout=60)
        with contextlib.closing(connection):
            connection.request("POST", "/", json.dumps({"rows": rows.tolist()}))
            return json.load(connection.getresponse())

    requests = [vowel.test.x[:size] for size in (1, 7, 66, 200) * 3]
    with server, ThreadPoolExecutor(4) as workers, compilations() as compiled:
        workers.submit(server.serve_forever)
        try:
            *answers, refusal = workers.map(post, [*requests, vowel.test.x[:2, :3]])
        finally:
            server.shutdown()
    assert not compiled
    assert "3 features" in refusal["error"]
    for rows, answer in zip(requests, answers, strict=True):
        assert answer["predictions"] == light_classifier.predict(rows, 0).tolist()
