"""Draws a layer's sketches, one to a row, with a column for each channel."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from pdelang.errors import BackendError, InputError
from pdelang.nn.sketches import Sketch

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_DEFAULT_CHANNELS = 6
_PANEL_INCHES = 2.0


def draw(name: str, sketches: Sequence[Sketch], channels: Sequence[int] | None = None) -> Figure:
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise BackendError('Plots need matplotlib. Install it, or the extra "plot".') from error
    if not sketches:
        raise InputError(f"{name} has no kernel, metric or vector to draw.")
    count = max(len(sketch.values) for sketch in sketches)
    channels = range(min(count, _DEFAULT_CHANNELS)) if channels is None else channels
    if not np.ndim(channels) == 1 or not len(channels) or any(one not in range(count) for one in channels):
        raise InputError(f"{name} expected a list of channels from 0 to {count - 1}, got {channels!r}.")

    size = (_PANEL_INCHES * max(len(channels), 2) + 1.5, (_PANEL_INCHES + 0.4) * len(sketches))
    figure = pyplot.figure(figsize=size, layout="constrained")
    for sketch, row in zip(sketches, figure.subfigures(len(sketches), squeeze=False)[:, 0], strict=True):
        row.suptitle(sketch.title, parse_math=False)
        panels = row.subplots(1, len(channels), squeeze=False, gridspec_kw={"wspace": 0.08})[0]
        # A row whose values all channels share is drawn once.
        shown = [0] if len(sketch.values) == 1 else [int(c) for c in channels if c < len(sketch.values)]
        for panel, channel in zip(panels, shown, strict=False):
            panel.set_title(f"channel {channel}" if len(sketch.values) > 1 else "", fontsize="small")
        for panel in panels[len(shown) :]:
            panel.set_visible(False)
        if shown:
            painter = {"kernel": _draw_kernels, "curve": _draw_curves}.get(sketch.kind, _draw_tensors)
            painter(list(panels[: len(shown)]), sketch._replace(values=sketch.values[shown]))
    return figure


def _draw_kernels(panels: list[Axes], sketch: Sketch) -> None:
    finite = sketch.values[np.isfinite(sketch.values)]
    top, signed = np.abs(finite).max(initial=1e-30), (finite < 0).any()
    for panel, planes in zip(panels, sketch.values, strict=True):
        image = panel.imshow(
            _mosaic(planes[:, ::-1]), "RdBu_r" if signed else "viridis", vmin=-top * signed, vmax=top
        )
        panel.set(xticks=[], yticks=[])
    panels[0].figure.colorbar(image, ax=panels, shrink=0.8)


def _mosaic(planes: NDArray[np.float64]) -> NDArray[np.float64]:
    """The planes in reading order, a sample apart."""
    columns = math.ceil(math.sqrt(len(planes)))
    padded = np.pad(planes, [(0, -len(planes) % columns), (0, 1), (0, 1)], constant_values=np.nan)
    return np.block([list(row) for row in padded.reshape(-1, columns, *padded.shape[1:])])[:-1, :-1]


def _draw_curves(panels: list[Axes], sketch: Sketch) -> None:
    for panel, (x, y) in zip(panels, sketch.values, strict=True):
        panel.plot(x, y)
        panel.set(xlabel=sketch.frame[0], ylabel=sketch.frame[1] if panel is panels[0] else "")
        panel.tick_params(labelsize="x-small")
        panel.grid(alpha=0.3)


def _draw_tensors(panels: list[Axes], sketch: Sketch) -> None:
    """Each is drawn in the planes that the frame's first field spans with each of the others."""
    size, reach = len(sketch.frame), 0.0
    for panel, value in zip(panels, sketch.values, strict=True):
        for other in range(min(1, size - 1), size):
            label = sketch.frame[other]
            if sketch.kind == "metric":
                x, y = _unit_circle(value, other)
                panel.plot(x, y, label=label)
            else:
                x, y = np.array([[0, value[0]], [0, value[other] if other else 0]])
                (line,) = panel.plot(x, y, label=label)
                arrow = {"arrowstyle": "->", "color": line.get_color(), "shrinkA": 0, "shrinkB": 0}
                panel.annotate("", (x[1], y[1]), (0, 0), arrowprops=arrow)
            reach = max(reach, np.nan_to_num(np.abs([x, y]), posinf=0).max())
    limits = (-1.1 * (reach or 1), 1.1 * (reach or 1))
    for panel in panels:
        panel.set(xlim=limits, ylim=limits, aspect="equal", xlabel=sketch.frame[0])
        panel.tick_params(labelsize="x-small")
        panel.grid(alpha=0.3)
    if size > 1:
        panels[-1].legend(title="vertical", loc="center left", bbox_to_anchor=(1, 0.5), fontsize="small")


def _unit_circle(gram: NDArray[np.float64], other: int) -> NDArray[np.float64]:
    """The vectors of length 1 in the plane of the first field and another."""
    angles = np.linspace(0, 2 * np.pi, 361)
    directions = np.array([np.cos(angles), np.sin(angles)] if other else [[-1.0, 1.0], [0.0, 0.0]])
    plane = gram[np.ix_([0, other], [0, other])]
    with np.errstate(all="ignore"):
        circle: NDArray[np.float64] = directions / np.sqrt((directions * (plane @ directions)).sum(0))
    return circle
