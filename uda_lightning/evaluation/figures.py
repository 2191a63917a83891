"""Figures as PNG bytes. They use no pyplot state, so they need no display and disturb no notebook."""

import io
import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from uda_lightning.data import Modality

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

SOURCE_COLOUR, TARGET_COLOUR = "#1f77b4", "#ff7f0e"
_MOST_NAMED_CLASSES = 70
_CURVES = ("source_accuracy", "target_accuracy", "miou", "h_score")
_PANELS = {
    "Loss terms": lambda name: name.startswith("train/") and name not in ("train/step_loss", "train/loss"),
    "Scores with labels": lambda name: name.startswith(("val/source_", "val/target_")) and name.endswith(_CURVES),
    "Signals without target labels": lambda name: name in ("val/information", "val/nuclear_norm", "val/churn"),
    "Schedules": lambda name: name in ("schedule/lambda", "self_training/share") or name.startswith("stage/"),
}


def new_figure(width: float, height: float) -> "Figure":
    from matplotlib.figure import Figure

    return Figure((width, height), dpi=100, layout="constrained")


def as_png(figure: "Figure") -> bytes:
    image = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the page's tables have the names in full
        figure.savefig(image, format="png")
    return image.getvalue()


def curves(rows: Sequence[Mapping[str, float]]) -> bytes:
    names = sorted({name for row in rows for name in row})
    panels = {title: [name for name in names if belongs(name)] for title, belongs in _PANELS.items()}
    panels = {title: members for title, members in panels.items() if members} or {"No epoch was logged": []}
    figure = new_figure(3.4 * len(panels), 3.2)
    for axes, (title, members) in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True):
        for name in members:
            # A term that rests for some epochs leaves a gap.
            shown = [row for row in rows if name in row or (name.startswith("train/") and "train/loss" in row)]
            epochs, values = [row["epoch"] + 1 for row in shown], [row.get(name, np.nan) for row in shown]
            axes.plot(epochs, values, marker=".", label=name.partition("/")[2].replace("_", " "))
        axes.set(title=title, xlabel="epoch")
        axes.xaxis.get_major_locator().set_params(integer=True)
        if members:
            axes.legend(fontsize=8)
    return as_png(figure)


def confusion(counts: NDArray, class_names: Sequence[str]) -> bytes:
    size = len(class_names)
    side = min(11, 3.5 + 0.2 * size)
    figure = new_figure(side + 0.8, side)
    axes = figure.subplots()
    shares = counts[:size] / np.maximum(1, counts[:size].sum(1, keepdims=True))
    figure.colorbar(axes.imshow(shares, cmap="Blues", vmin=0, vmax=1), shrink=0.7, label="share of the true class")
    axes.set(xlabel="predicted", ylabel="true")
    if size <= _MOST_NAMED_CLASSES:
        names = [name[:24] for name in class_names]
        axes.set_xticks(range(size), names, rotation=90, fontsize=8, parse_math=False)
        axes.set_yticks(range(size), names, fontsize=8, parse_math=False)
    return as_png(figure)


def feature_views(views: Sequence[Mapping[str, Any]]) -> bytes:
    figure = new_figure(3.4 * len(views), 3.6)
    for axes, view in zip(figure.subplots(1, len(views), squeeze=False)[0], views, strict=True):
        places, split, is_selected = np.asarray(view["places"]), view["num_source"], np.asarray(view["is_selected"])
        axes.scatter(*places[:split].T, s=9, color=SOURCE_COLOUR, alpha=0.7, linewidths=0, label="source")
        axes.scatter(*places[split:].T, s=9, color=TARGET_COLOUR, alpha=0.7, linewidths=0, label="target")
        if is_selected.any():
            ring = {"facecolors": "none", "edgecolors": "#222222", "linewidths": 0.4}
            axes.scatter(*places[is_selected].T, s=24, label="intermediate domain", **ring)
        axes.set(title=view["title"], xticks=[], yticks=[])
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    return as_png(figure)


def draw_sample(axes: "Axes", sample: NDArray, modality: Modality | None) -> None:
    """An image `(H, W, 3)`, or a cloud `(N, 3)` seen from a little above, with z up the page."""
    axes.set_axis_off()
    if modality == "images":
        axes.imshow(sample)
        return
    turn, tilt = np.radians(35), np.radians(20)
    centred = sample - sample.mean(0)
    across = centred[:, 0] * np.cos(turn) + centred[:, 1] * np.sin(turn)
    depth = centred[:, 1] * np.cos(turn) - centred[:, 0] * np.sin(turn)
    order, reach = np.argsort(-depth), 1.05 * np.linalg.norm(centred, axis=1).max()
    upward = centred[:, 2] * np.cos(tilt) + depth * np.sin(tilt)
    axes.scatter(across[order], upward[order], c=centred[order, 2], s=min(8, 3000 / len(sample)), linewidths=0)
    axes.set(xlim=(-reach, reach), ylim=(-reach, reach), aspect="equal")


def thumbnail(sample: NDArray, modality: Modality | None) -> bytes:
    figure = new_figure(1.4, 1.4)
    draw_sample(figure.subplots(), sample, modality)
    return as_png(figure)


def side_by_side(rows: Mapping[str, Sequence[tuple[str, NDArray]]], modality: Modality | None) -> bytes:
    """A row of captioned samples for each domain."""
    columns = max(1, *map(len, rows.values()))
    figure = new_figure(2 * columns, 2.4 * len(rows))
    for part, (title, samples) in zip(figure.subfigures(len(rows), 1, squeeze=False)[:, 0], rows.items(), strict=True):
        part.suptitle(title, fontweight="bold")
        for place, (caption, sample) in enumerate(samples, 1):
            axes = part.add_subplot(1, columns, place)
            draw_sample(axes, sample, modality)
            axes.set_title(caption[:24], fontsize=9, parse_math=False)
    return as_png(figure)
