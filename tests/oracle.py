"""The field paper as printed, in float64 NumPy."""

import numpy as np


def snt(x, s, beta, gamma, weights=None):
    """Eq. 23-25: the matrix and shift of z = x @ matrix + shift, and the value of eq. 22."""
    x, s = np.asarray(x, float), np.asarray(s, float)
    w = np.ones(len(x)) if weights is None else np.asarray(weights, float)
    n, identity = w.sum(), np.eye(x.shape[1])
    beta, gamma = beta * w @ (x**2).sum(1) / (2 * x.shape[1]), n * gamma / 2
    x_sum, s_sum = w @ x, w @ s
    q = (w * s.T) @ x + 2 * beta * identity - np.outer(s_sum, x_sum) / (n + 2 * gamma)
    p = (w * x.T) @ x + 2 * beta * identity - np.outer(x_sum, x_sum) / (n + 2 * gamma)
    matrix = np.linalg.solve(p, q.T)
    shift = (s_sum - x_sum @ matrix) / (n + 2 * gamma)
    loss = w @ ((x @ matrix + shift - s) ** 2).sum(1) / 2
    return matrix, shift, loss + beta * ((matrix - identity) ** 2).sum() + gamma * shift @ shift


def nearest(z, means):
    return ((z[:, None] - means) ** 2).sum(2).argmin(1)


def fbm(x, y, field, beta, gamma, rounds):
    """Field-NCM's class means."""
    z = np.array(x, float)
    for k in range(rounds + 1):
        means = np.stack([z[y == c].mean(0) for c in range(y.max() + 1)])
        for f in np.unique(field) if k < rounds else ():
            matrix, shift, _ = snt(x[field == f], means[y[field == f]], beta, gamma)
            z[field == f] = x[field == f] @ matrix + shift
    return means


def tbr(x, means, beta, gamma):
    labels, before = nearest(x, means), None
    while not np.array_equal(labels, before):
        matrix, shift, _ = snt(x, means[labels], beta, gamma)
        before, labels = labels, nearest(x @ matrix + shift, means)
    return labels


def styled(seed, fields=4, rows=30, features=5, classes=3, spread=3.0):
    """x [fields, rows, features] and y [fields, rows]: Gaussian classes under affine styles."""
    random = np.random.default_rng(seed)
    y = random.permuted(np.tile(np.arange(rows) % classes, (fields, 1)), axis=1)
    x = spread * random.normal(size=(classes, features))[y]
    x += random.normal(size=x.shape)
    x += x @ random.normal(size=(fields, features, features)) * 0.3 / features**0.5
    return (x + random.normal(size=(fields, 1, features))).astype(np.float32), y
