import numpy as np
from scipy.special import softmax

from fieldjax.sklearn import BilinearModel

random = np.random.default_rng(0)
CONTENT = 3 * random.normal(size=(6, 2))
STYLES = random.normal(size=(2, 4)) + 0.4 * random.normal(size=(5, 2, 4))
FIELD, Y = np.repeat(np.arange(5), 60), np.arange(300) % 6
X = (CONTENT @ STYLES)[FIELD, Y] + 0.2 * random.normal(size=(300, 4))
OLD, NEW = FIELD < 4, FIELD == 4


def test_em_matches_the_published_updates():
    cells = X[OLD].reshape(4, 10, 6, 4).mean(1)
    content = np.linalg.svd(np.hstack(cells))[0][:, :2]
    x = X[NEW]
    p = np.eye(6)[((x[:, None] - cells.mean(0)) ** 2).sum(2).argmin(1)]
    for _ in range(3):
        style = np.linalg.solve(content.T * p.sum(0) @ content, content.T @ p.T @ x)
        p = softmax(-((x[:, None] - content @ style) ** 2).sum(2) / (2 * 4.0), 1)
    model = BilinearModel(2, variance=4.0, max_steps=3).fit(X[OLD], Y[OLD], FIELD[OLD])
    np.testing.assert_allclose(model.predict_proba(x, 0), p, atol=1e-3)


def test_it_recovers_a_new_style_though_training_cells_are_missing():
    kept = OLD & (Y != FIELD)
    model = BilinearModel(2).fit(X[kept], Y[kept], FIELD[kept])
    nearest = ((X[NEW][:, None] - model.model_.pooled.means) ** 2).sum(2).argmin(1)
    assert model.score(X[NEW], Y[NEW], groups=0) > max(np.mean(nearest == Y[NEW]), 0.95)
    assert np.isfinite(model.predict_proba(X[:1], 0)).all()


def test_a_table_of_several_chunks_counts_each_row_once():
    x = np.random.default_rng(1).normal(size=(300, 2000)) + np.tile(X, 500)
    model = BilinearModel(3).fit(x, Y, FIELD)
    cells = x.reshape(5, 10, 6, -1).mean(1)
    content = np.linalg.svd(np.hstack(cells), full_matrices=False)[0][:, :3]
    np.testing.assert_allclose(np.abs(model.model_.content), np.abs(content), atol=1e-3)
    np.testing.assert_allclose(model.variance_, np.mean((x - cells.mean(0)[Y]) ** 2), rtol=1e-5)


def test_a_field_of_several_chunks_is_its_repeated_rows():
    model = BilinearModel(2, variance=4.0).fit(X[OLD], Y[OLD], FIELD[OLD])
    repeated = model.predict_proba(np.tile(X[NEW], (68, 1)), 0)
    np.testing.assert_allclose(
        repeated, np.tile(model.predict_proba(X[NEW], 0), (68, 1)), atol=1e-3
    )
