"""`deyo report`: everything on one page that needs no network, and the figures as files for a paper."""

import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import jinja2

from pipeline.errors import InputError, expanded
from pipeline.files import write_atomically
from pipeline.messages import counted, say
from pipeline.report.charts import Chart, charts_of, speed_chart
from pipeline.report.drawing import draw, missing_glyphs
from pipeline.report.palette import Palette, choose_palette
from pipeline.report.provenance import provenance, settings
from pipeline.report.short_paths import ShortPaths
from pipeline.report.summaries import at_a_glance, gains
from pipeline.store.folder import RunFolder
from pipeline.tables.blocks import Block, grouped, load_blocks
from pipeline.tables.columns import families
from pipeline.tables.formats.csv import write_csv
from pipeline.tables.gains import add_gains, check_against
from pipeline.tables.labels import listed
from pipeline.tables.layout import lay_out
from pipeline.tables.metrics import group_metrics
from pipeline.tables.paper import add_published
from pipeline.tables.pivot import SPEED_KEY, by_setting, speed_sweeps
from pipeline.tables.table import default_frames, frames_of


def write_report(
    folders: Sequence[RunFolder],
    figures: Path | None = None,
    out: Path | None = None,
    against: str | None = None,
    only: Sequence[str] = (),
) -> Path:
    """Write the page to `out`, or to report.html in the first folder. Each figure's PDF and CSV go into `figures`."""
    out, figures = expanded(out or folders[0].path / "report.html").absolute(), figures and expanded(figures)
    blocks = load_blocks(folders, only)
    if against is not None:
        check_against(against, blocks)
    palette = choose_palette(blocks)
    sections, sweeps = [], speed_sweeps(blocks)
    for number, block in enumerate(blocks, 1):
        sections += [_speed_section(number, own, palette, figures, against) for own in sweeps if own[0] is block]
        sections.append(_section(number, block, palette, figures, against))
    entries = [entry for block in blocks for entry in block.entries]
    # A stream can stand in several rows: under two labels, or finished in one row and missing from another.
    streams = [
        min(copies, key=lambda entry: entry.result is None)
        for copies in grouped(entries, lambda entry: entry.stream.id).values()
    ]
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("pipeline.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["short"] = (paths := ShortPaths(folders)).in_text
    page = environment.get_template("page.html").render(
        title=" + ".join(dict.fromkeys(folder.plan.name for folder in folders)),
        written=datetime.now(UTC),
        streams=streams,
        sections=sections,
        only=only,
        failures=grouped((e for e in streams if e.failure), lambda entry: entry.failure and entry.failure.error),
        damage=list(dict.fromkeys(damage for folder in folders for damage in folder.damage)),
        runs=[provenance(folder, streams, paths) for folder in folders],
        palette=palette,
        counted=counted,
        families=families,
        settings=settings,
    )
    _write(out, page.encode(), "Name another file with --out.")
    if figures and (missing := missing_glyphs("".join(svg for section in sections for _, svg in section["figures"]))):
        say(
            f"The PDF figures show boxes for {listed(missing, 10, ' ')}, which their font lacks. The page itself shows "
            "them. For the PDFs, use Latin or Greek letters in the labels and names."
        )
    return out


def _section(number: int, block: Block, palette: Palette, figures: Path | None, against: str | None) -> dict[str, Any]:
    # Two headings may give the same file name, so each gets a number too.
    name = f"{number}-{_slug(block.heading, 120)}"
    drawn = _drawn(charts_of(block), name, palette, figures)
    return {"name": name, "heading": block.heading, "block": block, "figures": drawn, **_tables(block, against)}


def _speed_section(
    number: int, blocks: list[Block], palette: Palette, figures: Path | None, against: str | None
) -> dict[str, Any]:
    """All the speeds of a sweep side by side. It stands before their own sections."""
    frames = [frame for block in blocks for frame in default_frames(block, timed=True, apart=True)]
    if against is not None:
        for frame in frames:
            add_gains(frame, against)
    tables, chart = by_setting(frames, SPEED_KEY), speed_chart(blocks)
    name = f"{number}-{_slug(heading := tables[0].block.heading, 120)}-all"
    drawn = _drawn([chart] if chart.records else [], name, palette, figures)
    heading = f"{heading} · all speeds"
    return {"name": name, "heading": heading, "block": None, "figures": drawn, "tables": tables, "paper": []}


def _drawn(charts: list[Chart], name: str, palette: Palette, figures: Path | None) -> list[tuple[Chart, str]]:
    """Each chart with its SVG."""
    drawn, stems = [], set()
    for position, chart in enumerate(charts, 1):
        stem = f"{name}-{_slug(f'{chart.kind} {chart.subject}', 60)}"
        stems.add(stem := f"{stem}-{position}" if stem in stems else stem)
        svg, pdf = draw(chart, palette, stem, pdf=figures is not None)
        if figures:
            advice = "Name another folder with --figures."
            _write(figures / f"{stem}.pdf", pdf, advice)
            _write(figures / f"{stem}.csv", write_csv(chart.records).encode(), advice)
        drawn.append((replace(chart, records=[]), svg))
    return drawn


def _tables(block: Block, against: str | None) -> dict[str, Any]:
    frames, glance = default_frames(block), at_a_glance(block)
    glance.notices = [notice for notice in glance.notices if notice not in frames[0].notices]
    by_group = frames_of(block, group_metrics(block)) if len(block.data.groups) > 1 else []
    if len(by_group) == 1:
        by_group[0].title = "Accuracy in each group (%)"
    if against is None:
        frames = [each for frame in frames for each in (frame, gains(frame)) if each]
    else:
        for frame in frames + by_group:
            add_gains(frame, against)
    published = [replace(frame, notices=[]) for frame in default_frames(block)]
    for frame in published:
        add_published(frame)
    return {
        "tables": [lay_out(frame) for frame in frames + by_group],
        "paper": [lay_out(frame) for frame in published if any(mean.published for mean in frame.means)],
        "glance": lay_out(glance),
    }


def _slug(text: str, length: int) -> str:
    return re.sub(r"[^a-z0-9]+", "-", text.lower())[:length].strip("-")


def _write(path: Path, data: bytes, advice: str) -> None:
    try:
        write_atomically(path, data)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. {advice}") from None
