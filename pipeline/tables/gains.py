"""`--against`: each row's gain over one row, paired by seed, with an interval and a test."""

from collections.abc import Callable, Iterator, Sequence

from pipeline.errors import InputError, several, unknown
from pipeline.notices import Notice
from pipeline.scoring.statistics import correct_by_holm, paired
from pipeline.tables.blocks import Block, Row, grouped
from pipeline.tables.labels import listed
from pipeline.tables.means import Frame, by_row

_UNTESTED = {"one_pair": "only one seed has both results", "constant_gain": "the gain is the same for every seed"}
_NAMES: tuple[Callable[[Row], str], ...] = (  # What a user may call a row, the closest first.
    lambda row: row.label,
    lambda row: row.stream.method.label,
    lambda row: row.stream.method.name,
)


def check_against(label: str, blocks: Sequence[Block]) -> None:
    """Refuse a label that fits no row of any block, or two rows that met the same conditions."""
    if not sum(len(_baselines(label, block)) for block in blocks):
        labels = dict.fromkeys(row.label for block in blocks for row in block.rows)
        raise InputError(f"--against: {unknown('row', label, labels)} It must be a row of the table, also with --only.")


def add_gains(frame: Frame, label: str) -> None:
    """Give each mean its gain over the row `label` under the same conditions."""
    frame.against, rows = label, by_row(frame.means)
    if not (baselines := _baselines(label, frame.block)):
        frame.notices.append(Notice("no_baseline", "table", f"No gains: this table has no row {label}."))
        return
    for row, means in rows.items():
        if (baseline := baselines.get(row.conditions, row)) is not row:
            for ours, theirs in zip(means, rows[baseline], strict=True):
                ours.gain = paired(ours.seeds, theirs.seeds)
                ours.gain.planned = len({*row.seeds, *baseline.seeds})
    for column in grouped(frame.means, lambda mean: mean.column).values():
        correct_by_holm([mean.gain for mean in column if mean.gain])
    frame.notices += _explain(frame, baselines)


def _baselines(label: str, block: Block) -> dict[str, Row]:
    """The row that `label` names, for each set of conditions that has one."""
    found, wanted = {}, label.strip()
    for conditions, rows in grouped(block.rows, lambda row: row.conditions).items():
        matches = [[row for row in rows if row.label == wanted]]
        matches += [[row for row in rows if name(row).lower() == wanted.lower()] for name in _NAMES]
        if fitting := next(filter(None, matches), None):
            if len(fitting) > 1:
                labels = several(repr(row.label) for row in fitting)
                raise InputError(f"--against {label} fits several rows. Name one of them: {labels}.")
            found[conditions] = fitting[0]
    return found


def _explain(frame: Frame, baselines: dict[str, Row]) -> Iterator[Notice]:
    name = listed(row.label for row in baselines.values())
    if gains := [(mean.row.label, mean.gain) for mean in frame.means if mean.gain]:
        lower = [column for column in frame.columns if column.metric.higher_is_better is False]
        where = f"under {listed(column.title for column in lower)} " if len(lower) < len(frame.columns) else ""
        sign = f", so {where}a negative gain is the better one" if lower else ""
        text = (
            f"Gain: the row less {name}, paired by seed{sign}. "
            "p: a two-sided paired t-test, with Holm's correction over the rows of a column. The interval is not "
            "corrected. Both cover the order and the random draws, not the choice of images."
        )
        yield Notice("gain", "table", text)
    if short := [label for label, gain in gains if gain.unpaired]:
        text = f"Only the seeds that both rows have are paired, (k) of them: {listed(short, 6, '; ')}."
        yield Notice("unpaired_seeds", "table", text)
    for cause, words in _UNTESTED.items():
        if labels := [label for label, gain in gains if gain.untested == cause]:
            yield Notice(cause, "table", f"No interval or test where {words}: {listed(labels, 6, '; ')}.")
    if alone := [row.label for row in frame.block.rows if row.conditions not in baselines]:
        text = f"No gain, as {name} did not run under the same conditions: {listed(alone, 6, '; ')}."
        yield Notice("unpaired_rows", "table", text)
