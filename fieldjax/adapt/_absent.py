"""The model without some columns, for a field that never measured them.

Filled with their conditional means, they would pass for exact values that say what the rest say.
"""

import dataclasses
from typing import Any

import jax
import numpy as np

from fieldjax.adapt._evidence import KernelRidge
from fieldjax.adapt._learners import marginal_kernel
from fieldjax.adapt._style import StylePrior

_UNKNOWN = 1e4  # the noise variance of an absent column, in standard scores


def _marginal_prior(prior: StylePrior, absent: np.ndarray) -> StylePrior:
    import scipy.linalg  # slow to import, and seldom needed

    back = np.linalg.inv(prior.basis.astype(float))
    noise, style = back.T @ back + np.diag(_UNKNOWN * absent), back.T * prior.spread @ back
    spread, basis = scipy.linalg.eigh(style, noise)
    parts = basis, np.linalg.slogdet(basis)[1], prior.means @ back @ basis, spread.clip(1e-6)
    names = "basis", "log_det", "means", "spread"
    changes: dict[str, Any] = {k: np.asarray(a, "f4") for k, a in zip(names, parts, strict=True)}
    return dataclasses.replace(prior, **changes)


def without_columns(model: Any, absent: np.ndarray) -> Any:
    """A `FieldModel` with its styles and kernels marginalised over the `absent` features.

    Other kinds of evidence still see the filled values.
    """
    if not absent.any() or absent.all():
        return model
    stacked = model.adapter.priors
    views = (jax.tree.map(lambda a, v=v: a[v], stacked) for v in range(model.reference.views))
    priors = jax.tree.map(lambda *a: np.stack(a), *(_marginal_prior(p, absent) for p in views))

    def marginal(part: Any) -> Any:
        return marginal_kernel(part, absent) if isinstance(part, KernelRidge) else part

    evidence = jax.tree.map(marginal, model.evidence, is_leaf=lambda a: isinstance(a, KernelRidge))
    adapter = dataclasses.replace(model.adapter, priors=priors)
    return dataclasses.replace(model, adapter=adapter, evidence=evidence)
