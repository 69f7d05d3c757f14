"""Our figures beside those in Tables 1, 2, 3 and 5 of Lee et al. (ICLR 2024)."""

import csv
from dataclasses import replace
from functools import cache
from importlib.resources import files

from pipeline.data.corruptions import CORRUPTIONS
from pipeline.scoring.seeds import differences, mean_of
from pipeline.tables.blocks import Row, grouped
from pipeline.tables.layout import Cell, Column, Line, Table, explain_best, mark_best
from pipeline.tables.marks import listed, seeds_in_words

Record = dict[str, str]

SEEDS = [2023, 2024, 2025]
SEVERITY = 5
IMAGES = {"imagenet-c": 50_000, "colored-mnist": 20_000, "waterbirds": 5_794}  # In each part.
REMARKS = {"sentry": ["our own online version, as the authors published no code for theirs"]}  # By the paper's rows.


@cache
def published() -> list[Record]:
    text = files("pipeline.tables").joinpath("paper-results.csv").read_text(encoding="utf-8")
    return list(csv.DictReader(text.splitlines()))


def beside_paper(table: Table) -> Table:
    """Under each row that the paper has too, add the published figures and how far ours lie from them."""
    block, table = table.block, replace(table, beside_paper=True)
    setting = f"{block.data.kind} in the {block.stream.scenario.name} scenario"
    models = grouped(
        (r for r in published() if (r["dataset"], r["scenario"]) == (block.data.kind, block.stream.scenario.name)),
        lambda record: record["model"],
    )
    if not models:
        return replace(table, notes=[*table.notes, f"The paper has no figures for {setting}."])

    lines, notes = [], []
    for line in table.lines:
        lines.append(line)
        stream = line.row.stream
        model = next(iter(models)) if len(models) == 1 else stream.model.preset
        if model not in models:
            notes.append(f"Not the paper's model: for {setting} it has {' and '.join(models)}, so none is shown.")
            continue
        records = [r for r in models[model] if r["method"] == stream.method.name and not stream.method.plugin]
        theirs = [_published_cell(records, column, table.columns) for column in table.columns]
        if any(cell.mean is not None for cell in theirs):
            label = "paper" if model == stream.model.preset else f"paper, {model}"
            gaps = [_difference(*pair) for pair in zip(line.cells, theirs, strict=True)]
            lines += [
                Line(line.row, theirs, label, _departures(line.row, block.data.kind, model)),
                Line(line.row, gaps, "difference"),
            ]
            notes.append(f"Published figures: Table {records[0]['table']} of Lee et al. (ICLR 2024).")
    if not notes:
        notes.append("The paper has no figures for these methods, parts and this metric.")
    elif block.data.groups:  # The paper gives two decimals for these.
        lines = [replace(line, cells=[replace(cell, decimals=2) for cell in line.cells]) for line in lines]
        mark_best(own := [line for line in lines if not line.aside], table.columns)
        notes += [note for note in explain_best(own) if note not in table.notes]  # More decimals can break a tie.
    return replace(table, lines=lines, notes=[*table.notes, *dict.fromkeys(notes), *_explain(lines)])


def _published_cell(records: list[Record], column: Column, columns: list[Column]) -> Cell:
    name = column.measure.name
    parts = [other for other in columns if other.visit]
    if column.average and {part.name for part in parts} != set(CORRUPTIONS):  # The published average is over all 15.
        means = [_published_cell(records, part, columns).mean for part in parts]
        return Cell(mean=mean_of(means))
    for record in records:
        # The biased datasets' records name no part. They are of the test split.
        if record["metric"] == name.replace("error", "accuracy") and (record["corruption"] or "test") == column.name:
            mean = float(record["mean"])
            return Cell({}, 100 - mean if name == "error" else mean, float(record["std"]) if record["std"] else None)
    return Cell()


def _difference(ours: Cell, theirs: Cell) -> Cell:
    if ours.mean is None or theirs.mean is None:
        return Cell()
    seeds = differences(ours.seeds, dict.fromkeys(ours.seeds, theirs.mean))
    return replace(ours, seeds=seeds, mean=ours.mean - theirs.mean, std=None, signed=True, best=False, second=False)


def _departures(row: Row, dataset: str, model: str) -> list[str]:
    """How the row's setup differs from that of the figures which the paper gives for `model`."""
    stream = row.stream
    words = [*stream.model.departures, *stream.scenario.departures, *stream.method.departures]
    if stream.model.preset != model:
        words.insert(0, f"the model is {stream.model.label}, not {model}, so the published rows are context only")
    if stream.severity not in (None, SEVERITY):
        words.append(f"severity {stream.severity}, not {SEVERITY}")
    words += row.caveats
    sizes = {part.size for entry in row.entries for part in entry.stream.parts} - {IMAGES[dataset]}
    if sizes and "partial data" not in words:
        words.append(f"parts of {listed(f'{size:,}' for size in sorted(sizes))} images, not {IMAGES[dataset]:,}")
    if row.seeds != SEEDS:
        words.append(f"{seeds_in_words(row.seeds, 6)}, not {listed(SEEDS)}")
    return words + REMARKS.get(stream.method.name, [])


def _explain(lines: list[Line]) -> list[str]:
    own = [(line.row.label, line.departures) for line in lines if line.aside.startswith("paper")]
    shared = [word for word in own[0][1] if all(word in words for _, words in own)] if len(own) > 1 else []
    notes = [f"Not as in the paper: {'; '.join(shared)}."] if shared else []
    for label, words in own:
        if rest := [word for word in words if word not in shared]:
            notes.append(f"Not as in the paper, for {label}: {'; '.join(rest)}.")
    if own and not notes:
        return ["The model, the settings, the seeds and the number of images are the paper's."]
    return notes
