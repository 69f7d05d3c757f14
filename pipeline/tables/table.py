"""`deyo table`: from run folders to frames of means, and from those to text in some format."""

from collections.abc import Container, Sequence
from importlib import import_module
from typing import Any

from pipeline.errors import InputError, unknown
from pipeline.scoring.metrics import Metric
from pipeline.store.folder import RunFolder
from pipeline.tables.blocks import Block, grouped, load_blocks
from pipeline.tables.columns import views_of
from pipeline.tables.formats import FORMATS, Options
from pipeline.tables.gains import add_gains, check_against
from pipeline.tables.layout import Table, lay_out
from pipeline.tables.means import Frame, flag_low_starts, means_of
from pipeline.tables.metrics import check_metric, default_metrics, group_metrics, metric_named, recorded_metrics
from pipeline.tables.notes import notices_of
from pipeline.tables.own_metrics import own_metric
from pipeline.tables.paper import add_published
from pipeline.tables.pivot import SPEED_KEY, by_setting, setting_named, speed_sweeps
from pipeline.tables.sweeps import ablated


def render_table(
    folders: Sequence[RunFolder],
    format: str = "text",
    metrics: Sequence[str] = (),
    only: Sequence[str] = (),
    paper: bool = False,
    against: str | None = None,
    columns: str | None = None,
    **options: Any,
) -> str:
    """`options` are those of `Options`. The result ends with a newline."""
    if format not in FORMATS:
        raise InputError(f"--format: {unknown('format', format, FORMATS)}")
    tables = make_tables(folders, metrics, only, paper, against, columns)
    return str(import_module(f"pipeline.tables.formats.{format}").render(tables, Options(**options)))


def make_tables(
    folders: Sequence[RunFolder],
    metrics: Sequence[str] = (),
    only: Sequence[str] = (),
    paper: bool = False,
    against: str | None = None,
    columns: str | None = None,
) -> list[Table]:
    if paper and columns:
        raise InputError("--paper has no figures for a sweep's values. Give either --paper or --columns.")
    blocks = load_blocks(folders, only, metrics)
    if against is not None:
        check_against(against, blocks)
    setting, sweeps = columns is not None and setting_named(columns, blocks), speed_sweeps(blocks)
    sweep_of = {id(block): id(sweep) for sweep in sweeps for block in sweep}
    by_speed = sweep_of if columns is None and not paper else {}
    spread = {*map(id, blocks)} if setting else by_speed
    names = dict.fromkeys(metrics or [""])
    frames = [frame for name in names for frame in _frames_named(name, blocks, sweep_of, spread)]
    for frame in frames:
        if paper:
            add_published(frame)
        if against is not None:
            add_gains(frame, against)
    if setting:
        return by_setting(frames, setting)
    tables: list[Table] = []
    for own in grouped(frames, lambda frame: by_speed.get(id(frame.block), id(frame))).values():
        tables += by_setting(own, SPEED_KEY) if id(own[0].block) in by_speed else map(lay_out, own)
    return tables


def _frames_named(name: str, blocks: list[Block], timed: Container[int], spread: Container[int]) -> list[Frame]:
    """What one `--metric` shows.

    `timed` has the ids of the blocks in a sweep of speeds, and `spread` of those whose columns will be a setting's.
    """
    if not name:
        return [frame for block in blocks for frame in default_frames(block, id(block) in timed, id(block) in spread)]
    entries = [entry for block in blocks for entry in block.entries]
    recorded = recorded_metrics([entry.result for entry in entries if entry.result])
    if not (metric := own_metric(name, entries) if ".py" in name else recorded.get(name)):
        check_metric(name, blocks, recorded)
    if name == "groups":
        return [frame for block in blocks for frame in frames_of(block, group_metrics(block), id(block) in spread)]
    metric = metric or metric_named(name)
    fitting = [block for block in blocks if block.stream.scenario.outliers or not metric.needs_outliers]
    return [frame for block in fitting for frame in frames_of(block, [metric])]


def default_frames(block: Block, timed: bool = False, apart: bool = False) -> list[Frame]:
    frames = frames_of(block, default_metrics(block, timed), apart)
    return frames + frames_of(block, [metric_named("forgetting")]) if block.probed else frames


def frames_of(block: Block, metrics: list[Metric], apart: bool = False) -> list[Frame]:
    """Metrics of one column each share a frame, unless they are wanted `apart`."""
    frames = []
    for title, columns in views_of(block, metrics, apart):
        means = means_of(block, columns)
        frames.append(frame := Frame(block, title, columns, means, notices_of(block, means), ablated(block.rows)))
        if columns[0].metric.name == "forgetting":
            flag_low_starts(frame)
    return frames
