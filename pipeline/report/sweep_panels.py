"""Painting a sweep's lines and heat maps onto a figure's panels."""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from pipeline.report.charts import Record
from pipeline.tables.blocks import grouped
from pipeline.tables.formats import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.image import AxesImage

MAX_TICKS = 9


def scale_for(values: list[Any]) -> str:
    """Linear, log, or "even" steps: for words, and for numbers that neither scale would keep apart."""
    if len(values) == 1 or any(isinstance(value, str) for value in values):
        return "even"

    def crowding(numbers: list[float]) -> float:
        return min(b - a for a, b in pairwise(numbers)) / (numbers[-1] - numbers[0])

    if values[0] > 0 and values[-1] >= 8 * values[0]:
        return "log" if crowding([math.log(value) for value in values]) >= crowding(values) else "linear"
    return "even" if values[0] <= 0 and crowding(values) < 0.02 else "linear"


def paint_lines(
    panel: "Axes", records: list[Record], style: Callable[..., dict[str, Any]], values: list[Any] | None = None
) -> None:
    """`values` are those along the axis, where they are not in the usual order."""
    values = values or _in_order(records, "value")
    scale = scale_for(values)
    places = {value: index if scale == "even" else value for index, value in enumerate(values)}
    for (method, line), points in grouped(records, lambda record: (record["method"], record["line"])).items():
        points.sort(key=lambda point: places[point["value"]])
        x, y = [places[point["value"]] for point in points], [point["mean"] for point in points]
        if line > 1:
            panel.plot(x, y, **style(method, marker=""), linewidth=0.6, alpha=0.35)
            continue
        look, spread = style(method), np.array([point["std"] or 0 for point in points])
        panel.vlines(x, y - spread, y + spread, color=look["color"], gid=look["gid"], linewidth=0.7)
        panel.plot(x, y, **look, zorder=3)
        for point, place in zip(points, zip(x, y, strict=True), strict=True):
            panel.annotate(point["marks"], place, (3, 3), textcoords="offset points", gid=look["gid"])
    panel.set(xscale="log" if scale == "log" else "linear", xlabel=printable(records[0]["setting"]))
    panel.minorticks_off()
    ticks = values[:: 1 if scale == "even" else math.ceil(len(values) / MAX_TICKS)]
    panel.set_xticks([places[value] for value in ticks], [_brief(value) for value in ticks])
    panel.margins(x=0.08)


def paint_squares(panel: "Axes", records: list[Record]) -> "AxesImage":
    xs, ys = _in_order(records, "x"), _in_order(records, "y")
    means = np.full((len(ys), len(xs)), np.nan)
    for record in records:
        means[ys.index(record["y"]), xs.index(record["x"])] = record["mean"]
    squares = panel.imshow(means, cmap="viridis_r", origin="lower", aspect="auto", interpolation="none")
    for record in records:
        ink = "white" if np.greater(squares.norm(record["mean"]), 0.4) else "black"
        look: Any = {"ha": "center", "va": "center", "color": ink, "size": min(6.5, 50 / len(xs))}
        look["weight"] = "bold" if record["mean"] == np.nanmax(means) else "normal"
        panel.text(xs.index(record["x"]), ys.index(record["y"]), f"{record['mean']:.1f}{record['marks']}", **look)
    panel.set_xticks(range(len(xs)), [_brief(value) for value in xs])
    panel.set_yticks(range(len(ys)), [_brief(value) for value in ys])
    panel.set(xlabel=printable(records[0]["x_setting"]), ylabel=printable(records[0]["y_setting"]))
    panel.tick_params(labelbottom=True, labelleft=True)
    panel.grid(visible=False)
    return squares


def _in_order(records: list[Record], key: str) -> list[Any]:
    """Numbers by size, and then words as the grid has them."""
    values = dict.fromkeys(record[key] for record in records)
    return sorted(values, key=lambda value: math.inf if isinstance(value, str) else value)


def _brief(value: Any) -> str:
    return printable(value) if isinstance(value, str) else f"{value:g}"
