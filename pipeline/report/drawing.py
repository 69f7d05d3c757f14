"""Drawing a chart's records, as SVG for the page and as PDF for a paper. Only this module imports matplotlib."""

import io
import math
import re
import textwrap
import warnings
from operator import itemgetter
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import findfont, get_font
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, LogLocator, MaxNLocator, NullFormatter

from pipeline.report.charts import Chart, Record, mostly_unmeasured
from pipeline.report.palette import Palette
from pipeline.report.sweep_panels import paint_lines, paint_squares
from pipeline.scoring.statistics import mean_of
from pipeline.tables.blocks import grouped
from pipeline.tables.formats import printable

MAX_STAGES = 40  # More names do not fit above a curve.
WIDTH = 7.4  # Inches: a little over the text of a two-column paper.
INK, FAINT = "#30353d", "#9aa1ab"
_KNOWN, _OUTLIERS = {"color": "#9cc7e4", "fill": True}, {"color": "#d55e00", "linewidth": 1.1}
_STYLE: Any = {
    "font.size": 6.5,
    "text.parse_math": False,  # A label may hold dollar signs.
    "text.color": INK,
    "axes.titlesize": 7,
    "axes.titlepad": 3,
    "axes.labelcolor": INK,
    "axes.edgecolor": FAINT,
    "axes.linewidth": 0.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#eceef1",
    "grid.linewidth": 0.5,
    "lines.linewidth": 1.1,
    "lines.markersize": 3.5,
    "legend.frameon": False,
    **{f"{x}tick.{key}": value for x in "xy" for key, value in {"color": FAINT, "labelcolor": INK}.items()},
    **{f"{x}tick.major.{key}": value for x in "xy" for key, value in {"size": 2, "width": 0.5}.items()},
    "svg.fonttype": "none",
    "pdf.fonttype": 42,  # Conferences refuse the default, Type 3.
}


def draw(chart: Chart, palette: Palette, name: str, pdf: bool) -> tuple[str, bytes]:
    """The SVG element, and the PDF if it is wanted. `name` keeps the ids of a page's SVGs apart."""
    svg, document = io.StringIO(), io.BytesIO()
    with mpl.rc_context(), warnings.catch_warnings():
        mpl.rcdefaults()  # A user's matplotlibrc may ask for LaTeX, or for white ink.
        mpl.rcParams.update({**_STYLE, "svg.hashsalt": name})
        # A browser uses its own fonts. For the PDFs, `missing_glyphs` gives one note in place of these warnings.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = getattr(_Painter(chart, palette), chart.kind)()
        # Lay the figure out once. Otherwise `savefig` draws it an extra time for each format.
        figure.get_layout_engine().execute(figure)
        figure.set_layout_engine(None)
        figure.savefig(svg, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
        if pdf:
            figure.savefig(document, format="pdf", metadata={"CreationDate": None})
    return _inline(svg.getvalue()), document.getvalue()


def missing_glyphs(text: str) -> list[str]:
    """The characters of `text` that the figures' font cannot draw."""
    known = get_font(findfont("DejaVu Sans")).get_charmap()
    return [character for character in dict.fromkeys(printable(text)) if ord(character) not in known]


def _inline(svg: str) -> str:
    svg = svg[svg.index("<svg") :]
    svg = re.sub(r'<g id="series-(\d+)"', r'<g data-series="\1"', svg)
    svg = re.sub(r'<g id="[^"]*"', "<g", svg)
    # Paths are most of a large page, and nobody sees a hundredth of a point.
    return re.sub(r'<path d="[^"]*"', lambda path: " ".join(re.sub(r"(\.\d\d)\d+", r"\1", path[0]).split()), svg)


def _column(records: list[Record], key: str) -> list[Any]:
    return [record[key] for record in records]


def _by(records: list[Record], key: str) -> dict[Any, list[Record]]:
    return grouped(records, lambda record: record[key])


def _wrapped(text: str, width: int) -> str:
    return textwrap.fill(printable(text), width)


def _legend_columns(labels: list[str], width: float) -> int:
    """For the fewest lines that fit into this many inches. A column is as wide as its longest label."""
    inches = [0.42 + 0.052 * max(map(len, label.splitlines()), default=0) for label in labels]
    counts = (math.ceil(len(labels) / lines) for lines in range(1, len(labels)))
    return next((count for count in counts if sum(map(max, np.array_split(inches, count))) <= width), 1)


class _Painter:
    """A method for each kind of chart."""

    def __init__(self, chart: Chart, palette: Palette) -> None:
        self.chart = chart
        self.palette = palette

    def style(self, method: str, **changes: Any) -> dict[str, Any]:
        look = self.palette[self.chart.series[method].label]
        style = {"color": look.colour, "linestyle": look.dashes, "marker": look.marker}
        return {**style, "gid": f"series-{look.number}", **changes}

    def panels(
        self, count: int, across: int, height: float, legend: bool = True, sharex: bool = True, sharey: bool = True
    ) -> tuple[Figure, list[Axes]]:
        width = WIDTH if self.chart.wide else 0.485 * WIDTH
        drawn = _by(self.chart.records, "method")
        methods = [method for method in self.chart.series if legend and method in drawn]
        labels = [_wrapped(method, 60) for method in methods]
        per_line = _legend_columns(labels, width)
        above = 0.14 * math.ceil(len(labels) / per_line) * max((label.count("\n") + 1 for label in labels), default=0)
        down = math.ceil(count / across)
        figure = Figure(figsize=(width, down * height + above + 0.3), layout="constrained")
        axes = list(figure.subplots(down, across, sharex=sharex, sharey=sharey, squeeze=False).flat)
        for index in range(count, len(axes)):
            axes[index].remove()
            axes[index - across].tick_params(labelbottom=True)
        if methods:
            plain = (
                {"marker": ""} if self.chart.kind in ("accuracy", "selected", "recorded", "visits", "probes") else {}
            )
            handles = [Line2D([], [], **self.style(method, **plain), linewidth=1.6) for method in methods]
            key = figure.legend(handles, labels, loc="outside upper center", ncols=per_line, columnspacing=1.4)
            for method, text in zip(methods, key.get_texts(), strict=True):
                text.set_gid(self.style(method)["gid"])
        for panel in axes[:count:across]:
            panel.set_ylabel(_wrapped(self.chart.axis, 30))
        return figure, axes[:count]

    def accuracy(self) -> Figure:
        parts = _by(self.chart.records, "corruption")
        across = len(parts) if len(parts) <= 5 else 5 if len(parts) % 5 == 0 or len(parts) > 8 else 4
        figure, axes = self.panels(len(parts), across, 2.0 if across <= 2 else 1.6 if len(parts) <= 4 else 1.15)
        for panel, (part, records) in zip(axes, parts.items(), strict=True):
            panel.set_title(_wrapped(part, 110 // across) if len(parts) > 1 or part not in ("all", "test") else "")
            for method, own in _by(records, "method").items():
                if self.chart.kind == "recorded":
                    style = self.style(method) if len(own) == 1 else self.style(method, marker="")
                    panel.plot(_column(own, "images"), _column(own, "mean"), **style)
                else:
                    _seeds(panel, list(_by(own, "seed").values()), self.style(method), 0.9 if across > 4 else 1.2)
        last = max(_column(self.chart.records, "images"))
        axes[0].set_xlim(0, last * 1.02)
        axes[0].xaxis.set_major_locator(MaxNLocator(3 if across > 2 else 8, steps=[1, 2, 2.5, 5, 10], integer=True))
        axes[0].xaxis.set_major_formatter(EngFormatter(sep=""))
        axes[0].yaxis.set_major_locator(MaxNLocator(7 if len(parts) <= 4 else 5, steps=[1, 2, 2.5, 5, 10]))
        figure.supxlabel("Images seen", fontsize=6.5)
        if stages := {name: end for name, end in self.chart.stages.items() if end <= last}:
            axes[0].grid(axis="x", visible=False)
            named = list(zip(stages, [0, *stages.values()], stages.values(), strict=False))
            step = math.ceil(len(named) / MAX_STAGES)
            for name, start, end in named[step - 1 :: step]:
                axes[0].axvline(end, color=FAINT, linewidth=0.4, linestyle=":")
                place: Any = {"transform": axes[0].get_xaxis_transform(), "ha": "center", "va": "bottom", "size": 5.5}
                axes[0].text((start + end) / 2, 1.01, re.sub(r"_| (?=\()", "\n", printable(name)), **place)
        return figure

    selected = recorded = accuracy

    def sweeps(self) -> Figure:
        settings = _by(self.chart.records, "setting")
        figure, axes = self.panels(len(settings), min(len(settings), 3), 2.0, sharex=False)
        for panel, records in zip(axes, settings.values(), strict=True):
            paint_lines(panel, records, self.style)
        return figure

    def speeds(self) -> Figure:
        metrics = _by(self.chart.records, "metric")
        figure, axes = self.panels(len(metrics), 2 if len(metrics) == 4 else 3, 2.0, sharex=False, sharey=False)
        speeds = sorted(set(_column(self.chart.records, "stream_speed")), key=lambda speed: speed or 0)
        values = {speed: speed or "no limit" for speed in speeds}
        for panel, (metric, records) in zip(axes, metrics.items(), strict=True):
            points = [{**r, "setting": "Stream speed", "value": values[r["stream_speed"]], "line": 1} for r in records]
            paint_lines(panel, points, self.style, list(values.values()))
            panel.set_ylabel(metric)
        return figure

    def scores(self) -> Figure:
        methods = _by(self.chart.records, "method")
        across = min(len(methods), 3 if len(methods) in (5, 6, 9) else 4)
        figure, axes = self.panels(len(methods), across, 1.6, legend=False, sharex=False, sharey=False)
        key = {}
        for panel, (method, records) in zip(axes, methods.items(), strict=True):
            for among, bins in _by(records, "among").items():
                edges = [*_column(bins, "from"), bins[-1]["to"]]
                look: Any = _OUTLIERS if among == "Outliers" else _KNOWN
                key[among] = panel.stairs(_column(bins, "percent"), edges, **look)
            name = "Energy" if records[0]["score"] == "energy" else "Negative entropy"
            panel.set(title=_wrapped(method, 110 // across), xlabel=name)
            panel.xaxis.set_major_locator(MaxNLocator(5))
        figure.legend(key.values(), key, loc="outside upper center", ncols=2)
        return figure

    def pairs(self) -> Figure:
        pairs = grouped(self.chart.records, itemgetter("method", "held", "x_setting", "y_setting"))
        figure, axes = self.panels(len(pairs), min(len(pairs), 2), 2.2, legend=False, sharex=False, sharey=False)
        for panel, ((method, held, *_), records) in zip(axes, pairs.items(), strict=True):
            panel.set_title(_wrapped(f"{method} at {held}" if held else method, 55))
            bar = figure.colorbar(paint_squares(panel, records), ax=panel, label=self.chart.axis, pad=0.02)
            bar.outline.set_visible(False)
        return figure

    def visits(self) -> Figure:
        figure, (panel,) = self.panels(1, 1, 2.0)
        for method, own in _by(self.chart.records, "method").items():
            _seeds(panel, list(_by(own, "seed").values()), self.style(method), 1.2, along="visit")
        panel.set_xlabel("Visit")
        panel.xaxis.set_major_locator(MaxNLocator(20, steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))
        return figure

    probes = visits

    def quartiles(self) -> Figure:
        kinds = _by(self.chart.records, "among")
        figure, axes = self.panels(len(kinds), len(kinds), 2.0)
        for panel, (among, records) in zip(axes, kinds.items(), strict=True):
            for method, points in _by(records, "method").items():
                panel.plot(_column(points, "quartile"), _column(points, "accuracy"), **self.style(method))
            panel.set(title=among if len(kinds) > 1 else "", xlabel="Entropy quartile", xlim=(0.7, 4.3))
            panel.set_xticks([1, 2, 3, 4], ["1, lowest", "2", "3", "4, highest"])
        return figure

    def calibration(self) -> Figure:
        figure, (panel,) = self.panels(1, 1, 2.0)
        panel.axline((100, 100), slope=1, color=FAINT, linewidth=0.6, linestyle="--")
        for method, points in _by(self.chart.records, "method").items():
            total = sum(_column(points, "images"))
            solid = [point for point in points if point["images"] >= total / 500]
            x, y, images = (_column(solid, key) for key in ("confidence", "accuracy", "images"))
            dots = self.style(method, linestyle="-", linewidths=0, alpha=0.8, zorder=3)
            panel.plot(x, y, **self.style(method, marker="", linewidth=0.8))
            panel.scatter(x, y, [2 + 60 * n / total for n in images], **dots)
        panel.set_xlabel("Confidence (%)")
        return figure

    def cost(self) -> Figure:
        costs = {"passes_per_image": "Passes per image", "milliseconds_per_image": "Milliseconds per image"}
        figure, axes = self.panels(2, 2, 2.0, sharex=False)
        for panel, (key, title) in zip(axes, costs.items(), strict=True):
            for record in self.chart.records:
                x, mean, style = record[key], record["mean"], self.style(record["method"])
                if std := record["std"]:
                    panel.plot([x, x], [mean - std, mean + std], color=style["color"], gid=style["gid"], linewidth=0.7)
                panel.plot(x, mean, **style, markersize=5, markeredgecolor="white", markeredgewidth=0.4)
            values = _column(self.chart.records, key)
            if min(values) > 0 and max(values) > 12 * min(values):
                panel.set_xscale("log")
                panel.xaxis.set_major_locator(LogLocator(numticks=6))
                panel.xaxis.set_major_formatter("{x:g}")
                panel.xaxis.set_minor_formatter(NullFormatter())
            else:
                panel.set_xlim(0, 1.15 * max(values) or 1)
            panel.set_xlabel(title)
        return figure

    def plane(self) -> Figure:
        methods = _by(self.chart.records, "method")
        across = min(len(methods), 3)
        figure, axes = self.panels(len(methods), across, 2.15, legend=False)
        bottom = min(-0.4, *(record["plpd"] - 0.3 for record in self.chart.records if record["kind"] == "bin"))
        for panel, (method, records) in zip(axes, methods.items(), strict=True):
            kinds = _by(records, "kind")
            x, y, images, accuracy = (_column(kinds["bin"], key) for key in ("entropy", "plpd", "images", "accuracy"))
            sizes = [2 + (30 if across == 3 else 55) * (n / max(images)) ** 0.4 for n in images]  # Few bins hold most.
            dots = panel.scatter(x, y, sizes, accuracy, cmap="viridis_r", vmin=0, vmax=100, linewidths=0, zorder=3)
            panel.set(title=_wrapped(method, 40), xlabel="Entropy / ln C", xlim=(0, 1), ylim=(bottom, 1.3))
            panel.set_yticks([tick for tick in (-1, -0.5, 0, 0.5, 1) if tick > bottom])
            panel.set_ylabel("PLPD" if panel.get_ylabel() else "")
            panel.tick_params(labelbottom=True)
            panel.grid(visible=False)
            _areas(panel, kinds.get("area", []))
        bar = figure.colorbar(dots, ax=axes, label="Accuracy (%)", aspect=30 * math.ceil(len(axes) / across), pad=0.02)
        bar.outline.set_visible(False)
        return figure


def _seeds(panel: Axes, seeds: list[list[Record]], style: dict[str, Any], width: float, along: str = "images") -> None:
    """A faint line for each seed under a strong one for their mean. A seed that collapsed is strong too."""
    x, curves = _column(seeds[0], along), [_column(points, "percent") for points in seeds]
    style = style if len(x) == 1 else style | {"marker": ""}  # A single point has no line to show it.
    for points, y in zip(seeds, curves, strict=True):
        if points[0]["collapsed"]:
            panel.plot(x, y, **style, linewidth=0.6)
            panel.plot(x[-1], y[-1], "x", color=style["color"], gid=style["gid"], ms=5, clip_on=False, zorder=5)
        elif len(seeds) > 1:
            panel.plot(x, y, **style, linewidth=0.5, alpha=0.35)
    means: list[Any] = [mean_of(values) for values in zip(*curves, strict=True)]
    panel.plot(x, means, **style, linewidth=width, zorder=3)


def _areas(panel: Axes, areas: list[Record]) -> None:
    """The thresholds, and in the corner of each area its accuracy and its share of the images."""
    if not areas:
        return
    entropy, plpd = min(areas[0]["entropy_threshold"], 1), areas[0]["plpd_threshold"]
    unmeasured = mostly_unmeasured(areas)
    line: dict[str, Any] = {"color": INK, "linewidth": 0.6, "linestyle": "--", "zorder": 4}
    panel.axvline(entropy, **line)
    panel.axhline(plpd, xmax=entropy if unmeasured else 1, **line)
    if unmeasured:
        panel.axvspan(entropy, 1, color="#f1f2f4", linewidth=0)
    total = sum(area["images"] for area in areas)
    for area in areas:
        # Rounding, or a last batch of one, can put a few images into an area that is not drawn. Skip its label.
        hidden = area["plpd"] == "not measured" or (area["entropy"] == "high" and (unmeasured or entropy == 1))
        if hidden and area["images"] < total / 2000:
            continue
        x, ha = (0.02, "left") if area["entropy"] == "low" else (0.98, "right")
        y, va = {"high": (0.99, "top"), "low": (0.02, "bottom"), "not measured": (0.5, "center")}[area["plpd"]]
        text = f"{area['accuracy']:.1f}% right\n{100 * area['images'] / total:.1f}% of images"
        text = f"PLPD not measured\n{text}" if area["plpd"] == "not measured" else text
        panel.text(x, y, text, transform=panel.transAxes, ha=ha, va=va, size=6, zorder=5)
