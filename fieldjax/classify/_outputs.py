"""What else can be asked about a table of fields: diagnostics, cleaned rows and suggestions."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fieldjax.classify._known import expected_errors, row_correlations, worth_labelling
from fieldjax.classify._pipeline import FieldModel, Posterior
from fieldjax.classify._stats import ClassStats
from fieldjax.classify._style import StylePrior, class_log_likelihood, offset_posterior
from fieldjax.core._batches import take
from fieldjax.sources._fields import FieldRows, batched
from fieldjax.sources._profiles import summarise_table
from fieldjax.sources._tables import NewTable, Part, map_table, unknown_rows

_CANDIDATES = 512  # rows of a field, among which some are suggested


def adapts_to(model: FieldModel, table: NewTable) -> bool:
    """Whether the table's fields can change any answer."""
    gains = model.adapter.adapts or model.ordered
    return table.fields is not None and bool(gains or table.profiles or table.is_known.any())


def class_sibling_stats(model: FieldModel, table: NewTable) -> ClassStats:
    """What each field says about its source. A short one is labelled better with its siblings."""
    assert table.fields is not None
    sources = table.fields.levels[0]
    profiles = take(table.profiles, table.fields.of_row[sources.first])
    return summarise_table(model, replace(table, fields=sources, profiles=profiles), table.fields)


def class_diagnostics(model: FieldModel, table: NewTable) -> dict[str, np.ndarray]:
    """The columns of `diagnose`, by row."""

    def read(part: Part, posterior: Posterior) -> dict[str, np.ndarray]:
        assert part.fields is not None
        run, log_p = batched(part.fields, width=model.width), posterior.log_probabilities
        _, sizes = run(_style_size, model.adapter.style_prior, part.rows, log_p=log_p)
        return {
            "steps": posterior.info.steps,
            "status": posterior.info.status,
            "style_size": sizes[part.fields.of_row],
            "changed": log_p.argmax(1) != posterior.single_label,
            "label": log_p.argmax(1),
            "training_mix": posterior.fixed_mix,
        }

    return map_table(model, table, read, extras=("info", "single_label", "fixed_mix"))


def _style_size(prior: StylePrior, rows: FieldRows, _: None, *, log_p: Array) -> tuple[None, Array]:
    """A stage: how far the field's classes lie from their means, over what the prior expects."""
    members = rows.effective_weights[:, None] * jnp.exp(log_p)
    counts = members.sum(0)
    offsets, variances = prior.given(counts, members.T @ prior.embed(rows.x))
    expected = counts @ (prior.factors**2).sum(1) * prior.spread.sum()
    return None, jnp.sqrt(counts @ (offsets**2 + variances).sum(1) / (expected + 1e-12))


def without_class_styles(model: FieldModel, table: NewTable) -> np.ndarray:
    """The table's `Embedding.filled_scores`, after one smooth map for each field."""

    def read(part: Part, posterior: Posterior) -> np.ndarray:
        assert part.fields is not None
        cleaned, _ = batched(part.fields, width=max(model.class_means.shape))(
            _remove_style,
            (model.adapter.style_prior, model.class_means),
            part.rows,
            log_p=posterior.log_probabilities,
            columns=model.embedding.filled_scores(table.x[part.positions]),
        )
        return cleaned

    return map_table(model, table, read)


def _remove_style(
    parameters: tuple[StylePrior, Array], rows: FieldRows, _: None, *, log_p: Array, columns: Array
) -> tuple[Array, None]:
    """A stage. Each class's offset in the `columns` is smoothed over classes as the prior says.

    A row loses a blend of the offsets that depends on its position alone, so neighbours move
    together.
    """
    prior, class_means = parameters
    z, members = prior.embed(rows.x), rows.effective_weights[:, None] * jnp.exp(log_p)
    counts = members.sum(0)
    offsets, variances = prior.given(counts, members.T @ z)
    nearness = class_log_likelihood(z, prior.means + offsets, variances)
    residuals = members.T @ columns - counts[:, None] * class_means
    moves, _variances = offset_posterior(
        prior.factors, prior.spread.mean(keepdims=True), counts, residuals
    )
    return columns - jax.nn.softmax(nearness + jnp.log(counts + 1e-3)) @ moves, None


def rows_to_label(model: FieldModel, table: NewTable, n: int) -> np.ndarray:
    """For each field in turn, the `n` rows that are most `worth_labelling`."""
    errors = map_table(model, table, lambda _, found: expected_errors(found.log_probabilities))
    z, chosen = model.embedding(table.x) @ model.adapter.style_prior.basis, []
    for others, known in unknown_rows(table, most=max(_CANDIDATES, n)):
        if n < len(others):
            both = np.append(known[:_CANDIDATES], others)
            given = len(both) - len(others)
            others = both[worth_labelling(row_correlations(z[both]), errors[both], given, n)]
        chosen.append(others)
    return np.concatenate(chosen)
