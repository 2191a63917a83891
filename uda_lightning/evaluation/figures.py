"""Figures as PNG bytes. They use no pyplot state, so they need no display and disturb no notebook."""

import io
import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

SOURCE_COLOUR, TARGET_COLOUR = "#1f77b4", "#ff7f0e"
_MOST_NAMED_CLASSES, _MOST_COLOURS = 70, 20
_DOMAIN_COLOURS = {"source": SOURCE_COLOUR, "target": TARGET_COLOUR}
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
    figure = new_figure(3.4 * len(panels), 3.2 + 0.17 * max(map(len, panels.values())))
    for axes, (title, members) in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True):
        for name in members:
            # A term that rests for some epochs leaves a gap.
            shown = [row for row in rows if name in row or (name.startswith("train/") and "train/loss" in row)]
            epochs, values = [row["epoch"] + 1 for row in shown], [row.get(name, np.nan) for row in shown]
            axes.plot(epochs, values, marker=".", label=name.partition("/")[2].replace("_", " "))
        axes.set(title=title, xlabel="epoch")
        axes.xaxis.get_major_locator().set_params(integer=True)
        if members:
            axes.legend(fontsize=8, loc="upper center", bbox_to_anchor=(0.5, -0.2), frameon=False)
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


def histograms(signals: Mapping[str, Mapping[str, NDArray]]) -> bytes:
    """A panel for each signal, with its values in each domain."""
    figure = new_figure(4.5 * len(signals), 3)
    for axes, (title, domains) in zip(figure.subplots(1, len(signals), squeeze=False)[0], signals.items(), strict=True):
        edges = np.histogram_bin_edges(np.nan_to_num(np.concatenate([[0, 1], *domains.values()])), 25)
        for domain, values in domains.items():
            shares = np.histogram(values, edges)[0] / len(values)
            axes.stairs(shares, edges, fill=True, alpha=0.5, color=_DOMAIN_COLOURS[domain], label=domain)
        axes.set(xlabel=title, ylabel="share")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside right upper", frameon=False)
    return as_png(figure)


def _class_colours(labels: NDArray) -> NDArray:
    """Twenty colours, the strong ones first, and light grey for no label."""
    from matplotlib import colormaps

    places = labels % _MOST_COLOURS
    return np.where(labels[:, None] < 0, 0.85, colormaps["tab20"](places % 10 * 2 + places // 10)[:, :3])


def _class_legend(figure: "Figure", class_names: Sequence[str]) -> None:
    from matplotlib.patches import Patch

    if len(class_names) <= _MOST_COLOURS:
        patches = [Patch(color=tuple(colour)) for colour in _class_colours(np.arange(len(class_names)))]
        names = [f" {name[:24]}" for name in class_names]  # a leading underscore would hide one
        legend = figure.legend(patches, names, loc="outside right lower", frameon=False, fontsize=8)
        for text in legend.get_texts():
            text.set_parse_math(False)


def feature_views(views: Sequence[Mapping[str, Any]], class_names: Sequence[str]) -> bytes:
    figure = new_figure(3.2 * len(views) + 1.6, 6.4)
    for (by_domain, by_class), view in zip(figure.subplots(2, len(views), squeeze=False).T, views, strict=True):
        places, split, is_selected = np.asarray(view["places"]), view["num_source"], np.asarray(view["is_selected"])
        colours = _class_colours(np.asarray(view.get("classes", np.full(len(places), -1))))  # formats 1 to 4 had none
        for domain, rows, marker in (("source", slice(split), "o"), ("target", slice(split, None), "x")):
            style = {"s": 12, "alpha": 0.75, "marker": marker, "linewidths": 0.9 * (marker == "x")}
            by_domain.scatter(*places[rows].T, color=_DOMAIN_COLOURS[domain], label=domain, **style)
            by_class.scatter(*places[rows].T, color=colours[rows], **style)
        if is_selected.any():
            ring = {"facecolors": "none", "edgecolors": "#222222", "linewidths": 0.4}
            by_domain.scatter(*places[is_selected].T, s=30, label="intermediate domain", **ring)
        by_domain.set(title=view["title"], xticks=[], yticks=[])
        by_class.set(xticks=[], yticks=[])
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside right upper", frameon=False, fontsize=8)
    _class_legend(figure, class_names)
    return as_png(figure)


def draw_sample(axes: "Axes", sample: NDArray, colours: NDArray | None = None) -> None:
    """An image `(H, W, 3)`, or a cloud `(N, 3)` seen from a little above, with z up the page and coloured by height."""
    axes.set_axis_off()
    if sample.ndim == 3:
        axes.imshow(sample)
        return
    centred = sample - sample.mean(0)
    # Not quite across its widest side, so that a flat thing is never seen edge-on.
    x, y = centred[:, 0], centred[:, 1]
    turn, tilt = np.arctan2(2 * x @ y, x @ x - y @ y) / 2 + np.radians(25), np.radians(20)
    across, depth = x * np.cos(turn) + y * np.sin(turn), y * np.cos(turn) - x * np.sin(turn)
    order, reach = np.argsort(-depth), 1.05 * np.linalg.norm(centred, axis=1).max()
    upward = centred[:, 2] * np.cos(tilt) + depth * np.sin(tilt)
    shades = (centred[:, 2] if colours is None else colours)[order]
    axes.scatter(across[order], upward[order], c=shades, s=min(8, 4000 / len(sample)), linewidths=0)
    axes.set(xlim=(-reach, reach), ylim=(-reach, reach), aspect="equal")


def thumbnail(sample: NDArray) -> bytes:
    figure = new_figure(1.7, 1.7)
    figure.set_layout_engine("none")
    draw_sample(figure.add_axes((0, 0, 1, 1)), sample)
    return as_png(figure)


def segmentations(clouds: Sequence[NDArray], rows: Mapping[str, NDArray], class_names: Sequence[str]) -> bytes:
    """The same clouds in each row, coloured by that row's labels `(n, N)`."""
    figure = new_figure(1.9 * len(clouds) + 1.2, max(2.4 * len(rows), 0.2 * min(_MOST_COLOURS, len(class_names))))
    for line, (title, labels) in zip(figure.subplots(len(rows), len(clouds), squeeze=False), rows.items(), strict=True):
        for axes, cloud, of_cloud in zip(line, clouds, labels, strict=True):
            draw_sample(axes, cloud, _class_colours(of_cloud))
        line[0].set_title(title, loc="left", fontweight="bold")
    _class_legend(figure, class_names)
    return as_png(figure)


def side_by_side(rows: Mapping[str, Sequence[tuple[str, NDArray]]]) -> bytes:
    """A row of captioned samples for each domain."""
    columns = max(1, *map(len, rows.values()))
    figure = new_figure(2 * columns, 2.4 * len(rows))
    for part, (title, samples) in zip(figure.subfigures(len(rows), 1, squeeze=False)[:, 0], rows.items(), strict=True):
        part.suptitle(title, fontweight="bold")
        for place, (caption, sample) in enumerate(samples, 1):
            axes = part.add_subplot(1, columns, place)
            draw_sample(axes, sample)
            axes.set_title(caption[:24], fontsize=9, parse_math=False)
    return as_png(figure)
