"""The report's charts, each as an SVG element whose text stays text."""

import functools
import html
import io
import re
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import matplotlib.style
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from fieldjax.evaluation._study import (
    ADAPTED,
    COMMONEST,
    MEAN,
    PLAIN,
    STORED,
    TITLES,
    TREES,
    UNORDERED,
    Z_SCORED,
)

MOST_FIELDS, MOST_CLASSES = 40, 24  # that a figure names
_COLOURS = {
    ADAPTED: "#1769aa",
    PLAIN: "#737b85",
    UNORDERED: "#7fb2d9",
    Z_SCORED: "#b8860b",
    TREES: "#3f8f5b",
    STORED: "#8a5fb0",
    COMMONEST: "#c9ced4",
    MEAN: "#c9ced4",
}
_LOSS = "#c8401f"
_PALETTE = [f"C{k}" for k in range(10)] + ["#1b1b6b", "#f2c500"]
_STYLE = {
    "svg.fonttype": "none",
    "text.parse_math": False,  # a label may hold dollar signs
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


def _svg(draw: Callable[..., Figure]) -> Callable[..., str]:
    """Makes `draw` return SVG. The first line of its docstring is for screen readers."""

    @functools.wraps(draw)
    def render(*arguments: Any) -> str:
        text, style = io.StringIO(), _STYLE | {"svg.hashsalt": draw.__name__}
        with matplotlib.style.context(["default", style]), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph|Matplotlib currently")  # the browser has fonts
            nothing = dict.fromkeys(["Creator", "Date", "Format", "Type"])
            draw(*arguments).savefig(text, format="svg", metadata=nothing)
        box, body = re.findall(r'<svg [^>]*(viewBox="[^"]*")[^>]*>(.*)', text.getvalue(), re.S)[0]
        about = html.escape((draw.__doc__ or "").partition("\n")[0])
        body = re.sub(r'<g id="[^"]*"', "<g", body)  # every figure would repeat these ids
        return f'<svg role="img" aria-label="{about}" {box}>{body}'

    return render


def _figure(height: float) -> tuple[Figure, Axes]:
    figure = Figure((4.8, height), layout="constrained")  # narrow, to be legible on a phone
    return figure, figure.subplots()


def _short(names: Sequence[Any]) -> list[str]:
    shown = [name if name.isprintable() else repr(name) for name in map(str, names)]
    return [name if len(name) <= 15 else f"{name[:8]}…{name[-6:]}" for name in shown]


def _colour_classes(figure: Figure, y: np.ndarray, classes: list[str]) -> np.ndarray:
    """A colour for each class, with a legend. Only the largest of those in `y` get their own."""
    largest = np.sort(np.argsort(-np.bincount(y), kind="stable")[: len(_PALETTE)])
    largest = largest[np.isin(largest, y)]
    colours = np.full(len(classes), "0.8", object)
    colours[largest] = _PALETTE[: len(largest)]
    keys = [figure.axes[0].scatter([], [], 25, colours[k]) for k in largest]
    names = _short([classes[k] for k in largest])
    columns = 6 if max(map(len, names)) <= 4 else 3
    figure.legend(
        keys, names, loc="outside lower center", ncols=columns, handletextpad=0, columnspacing=0.8
    )
    return colours


@_svg
def errors(error: dict[str, float], intervals: dict[str, list[float]], in_percent: bool) -> Figure:
    """Each method's error, with its interval."""
    figure, axes = _figure(0.7 + 0.55 * len(error))
    for row, (name, share) in enumerate(error.items()):
        axes.barh(row, share, 0.6, color=_COLOURS[name])
        axes.plot(intervals[name], [row, row], "|-", color="black", linewidth=1)
    axes.set_yticks(range(len(error)), [TITLES[name].replace(" ", "\n", 1) for name in error])
    axes.set(xlabel="error", xlim=(0, max(axes.get_xlim()[1], 0.01 * in_percent)))
    axes.set(ylim=(len(error) - 0.4, -0.6))
    if in_percent:
        axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.locator_params("x", nbins=5)
    return figure


@_svg
def field_gains(error: pd.DataFrame, measure: str, in_percent: bool) -> Figure:
    """Each group with and without adaptation."""
    before, after, rows = error[PLAIN], error[ADAPTED], np.arange(len(error))
    is_worse = after < before if "accuracy" in measure else abs(after) > abs(before)
    colours = np.where(is_worse, _LOSS, _COLOURS[ADAPTED]).tolist()
    if len(error) <= MOST_FIELDS:
        figure, axes = _figure(1.1 + 0.2 * len(error))
        axes.hlines(rows, before, after, colours)
        axes.scatter(before, rows, 30, "white", edgecolors="0.3", zorder=2, label=TITLES[PLAIN])
        axes.scatter(after, rows, 22, colours, zorder=3)
        axes.scatter([], [], 22, _COLOURS[ADAPTED], label=TITLES[ADAPTED])
        axes.set_yticks(rows, _short(error.index))
        axes.set(xlabel=measure, ylabel="group", ylim=(len(error) - 0.3, -0.7))
        figure.legend(loc="outside upper center", ncols=2)
    else:
        figure, axes = _figure(4.2)
        axes.axline((0, 0), slope=1, color="0.7", linewidth=1)
        axes.scatter(before, after, 14, colours, alpha=0.6, linewidths=0, rasterized=True)
        axes.set(xlabel=f"{measure} {TITLES[PLAIN]}", ylabel=f"{measure} {TITLES[ADAPTED]}")
        if in_percent:
            axes.yaxis.set_major_formatter(PercentFormatter(1))
        figure.set_dpi(200)
    if in_percent:
        axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.locator_params("x", nbins=5)
    return figure


def _unit_square(across: str, up: str) -> tuple[Figure, Axes]:
    figure, axes = _figure(4.6)
    axes.axline((0, 0), slope=1, color="0.8", linewidth=1)
    axes.set(xlabel=across, ylabel=up, xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    return figure, axes


@_svg
def roc(found: pd.DataFrame) -> Figure:
    """Each method's ROC curve."""
    figure, axes = _unit_square("false alarms (1 − specificity)", "found (sensitivity)")
    for method, curve in found.items():
        axes.plot(
            np.r_[0, found.index], np.r_[0, curve], color=_COLOURS[method], label=TITLES[method]
        )
    figure.legend(loc="outside lower center", ncols=2)
    return figure


@_svg
def reliability(claims: dict[str, pd.DataFrame]) -> Figure:
    """How often each method's stated probabilities come true."""
    figure, axes = _unit_square("stated probability", "share that came true")
    for method, bins in claims.items():
        axes.plot(
            bins.probability, bins.outcome, ".-", color=_COLOURS[method], label=TITLES[method]
        )
    figure.legend(loc="outside lower center", ncols=2)
    return figure


@_svg
def shifts(values: pd.DataFrame) -> Figure:
    """How far each column is shifted in each group."""
    figure, axes = _figure(2.1 + 0.17 * len(values))
    reach = float(np.clip(np.nan_to_num(values.abs().max(axis=None)), 1, 3))
    colours = matplotlib.colormaps["RdBu_r"].with_extremes(bad="0.6")
    image = axes.imshow(
        values, colours, vmin=-reach, vmax=reach, aspect="auto", interpolation="none"
    )
    axes.set_xticks(range(values.shape[1]), _short(values.columns), rotation=90, size=9)
    axes.set_yticks(range(len(values)), _short(values.index), size=9)
    figure.colorbar(image, location="top", aspect=30, pad=0.02, label="standard deviations")
    return figure


@_svg
def importance(rises: pd.Series, in_percent: bool) -> Figure:
    """How far the error rises when each column is shuffled."""
    figure, axes = _figure(0.9 + 0.2 * len(rises))
    axes.barh(np.arange(len(rises)), rises, color=_COLOURS[ADAPTED])
    axes.set_yticks(range(len(rises)), _short(rises.index), size=9)
    axes.set(xlabel="rise in the error", ylim=(len(rises) - 0.4, -0.6))
    if in_percent:
        axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.locator_params("x", nbins=5)
    return figure


@_svg
def curve(error: pd.Series, count: str, in_percent: bool) -> Figure:
    """The error as a group has more rows, or more known ones."""
    figure, axes = _figure(3)
    axes.plot(error.to_numpy(), "o-", color=_COLOURS[ADAPTED], clip_on=False)
    axes.set_xticks(range(len(error)), list(map(str, error.index)))
    axes.set(xlabel=count, ylabel="error", ylim=(0, 1.1 * error.max() or 0.01))
    if in_percent:
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    return figure


@_svg
def predicted_against_true(
    true: np.ndarray, predicted: np.ndarray, field: np.ndarray, frame: np.ndarray
) -> Figure:
    """Each row's prediction against its target, coloured by group."""
    figure, axes = _figure(4.4)
    colours = np.array(_PALETTE)[field % len(_PALETTE)].tolist()
    axes.plot(frame, frame, color="0.4", linewidth=1)
    axes.scatter(true, predicted, 11, colours, alpha=0.75, linewidths=0, rasterized=True)
    axes.set(xlabel="true", ylabel="predicted", xlim=frame, ylim=frame)
    figure.set_dpi(200)
    return figure


@_svg
def rows(points: np.ndarray, y: np.ndarray, classes: list[str], frame: np.ndarray) -> Figure:
    """The rows on two axes, coloured by class."""
    figure, axes = _figure(4.4)
    colours = _colour_classes(figure, y, classes)
    across, up = points.T
    axes.scatter(across, up, 11, colours[y].tolist(), alpha=0.75, linewidths=0, rasterized=True)
    axes.set(xlim=frame[:, 0], ylim=frame[:, 1], xticks=[], yticks=[])
    figure.set_dpi(200)
    return figure


@_svg
def timeline(labels: pd.DataFrame, y: np.ndarray, classes: list[str]) -> Figure:
    """One group's true and predicted labels, in time order."""
    figure, axes = _figure(1.3 + 0.3 * labels.shape[1])
    colours = to_rgba_array(_colour_classes(figure, y, classes).tolist())
    axes.imshow(colours[labels.to_numpy().T], aspect="auto", interpolation="nearest")
    axes.hlines(np.arange(1, labels.shape[1]) - 0.5, -0.5, len(labels) - 0.5, "white", linewidth=4)
    axes.set_yticks(range(labels.shape[1]), list(labels))
    axes.set(xlabel="row, in time order")
    axes.locator_params("x", nbins=5, integer=True)
    axes.spines[:].set_visible(False)
    figure.set_dpi(200)
    return figure


@_svg
def confusion(counts: np.ndarray, sizes: np.ndarray, classes: list[str]) -> Figure:
    """How many rows of each class were given each label."""
    figure, axes = _figure(4.6)
    shares, names, count = counts / np.maximum(sizes, 1)[:, None], _short(classes), len(classes)
    axes.imshow(shares, "Blues", vmin=0, vmax=1, interpolation="none")
    if count * len(str(counts.max())) <= 40:
        for true, given in np.argwhere(counts):
            ink = "white" if shares[true, given] > 0.55 else "black"
            text = str(counts[true, given])
            axes.text(given, true, text, color=ink, size=8, ha="center", va="center")
    axes.set_xticks(range(count), names, rotation=90 * (count * max(map(len, names)) > 30))
    axes.set_yticks(range(count), names)
    axes.tick_params(labelsize=9 if count <= 16 else 7)
    axes.set(xlabel="predicted", ylabel="true")
    return figure


@_svg
def cue_shares(shares: pd.DataFrame) -> Figure:
    """Each cue's share of the distance under each class's kernel."""
    figure, axes = _figure(1.2 + 0.22 * len(shares))
    rows, starts = np.arange(len(shares)), shares.cumsum(axis=1) - shares
    for cue in shares:
        axes.barh(rows, shares[cue], left=starts[cue], label=cue)
    axes.set_yticks(rows, _short(shares.index))
    axes.set(xlabel="share of the distance", xlim=(0, 1), ylim=(len(shares) - 0.4, -0.6))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(loc="outside upper center", ncols=4, columnspacing=1, handlelength=1)
    return figure


@_svg
def narrowness(values: pd.Series) -> Figure:
    """How narrow each class's kernel is."""
    figure, axes = _figure(0.9 + 0.22 * len(values))
    axes.barh(np.arange(len(values)), values, color=_COLOURS[ADAPTED])
    axes.set_yticks(range(len(values)), _short(values.index))
    axes.set(xlabel=values.name, ylim=(len(values) - 0.4, -0.6))
    return figure
