"""Our figures beside those in Tables 1, 2, 3 and 5 of Lee et al. (ICLR 2024)."""

import csv
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from importlib.resources import files
from operator import itemgetter

from pipeline.data.corruptions import CORRUPTIONS
from pipeline.notices import Notice
from pipeline.scoring.statistics import OverSeeds, differences, mean_of
from pipeline.tables.blocks import Row, grouped
from pipeline.tables.columns import Column
from pipeline.tables.flags import SWEEP_ORACLE
from pipeline.tables.labels import listed, seeds_in_words, texts
from pipeline.tables.means import Frame, Mean, Published, by_row, rank
from pipeline.tables.notes import explain_best

Record = dict[str, str]

SEEDS = [2023, 2024, 2025]
SEVERITY = 5
IMAGES = {"imagenet-c": 50_000, "colored-mnist": 20_000, "waterbirds": 5_794}  # In each part.
REMARKS = {"sentry": ["our own online version, as the authors published no code for theirs"]}  # By the paper's rows.


@cache
def published() -> list[Record]:
    text = files("pipeline.tables").joinpath("paper-results.csv").read_text(encoding="utf-8")
    return list(csv.DictReader(text.splitlines()))


def add_published(frame: Frame) -> None:
    """Give each row that the paper has too the published figures, and how far ours lie from them."""
    frame.beside_paper, block = True, frame.block
    dataset, scenario = block.data.kind, block.stream.scenario.name
    setting = f"{dataset} in the {scenario} scenario"
    place = dataset, scenario
    models = grouped((r for r in published() if (r["dataset"], r["scenario"]) == place), itemgetter("model"))
    if not models:
        frame.notices.append(Notice("unpublished", "table", f"The paper has no figures for {setting}."))
        return

    notices = []
    for row, means in by_row(frame.means).items():
        method, preset = row.stream.method, row.stream.model.preset
        model = next(iter(models)) if len(models) == 1 else preset
        if model is None or model not in models:
            text = f"Not the paper's model: for {setting} it has {' and '.join(models)}, so none is shown."
            notices.append(Notice("unpublished_model", "table", text))
            continue
        records = [record for record in models[model] if record["method"] == method.name and not method.plugin]
        figures = [_figure(records, column, frame.columns) for column in frame.columns]
        if any(figure.mean is not None for figure in figures):
            label, departures = "paper" if model == preset else f"paper, {model}", _departures(row, dataset, model)
            for ours, theirs in zip(means, figures, strict=True):
                ours.published = Published(label, departures, theirs.mean, theirs.std, _difference(ours, theirs.mean))
            text = f"Published figures: Table {records[0]['table']} of Lee et al. (ICLR 2024)."
            notices.append(Notice("published", "table", text))
    if not notices:
        text = "The paper has no figures for these methods, parts and this metric."
        notices.append(Notice("unpublished", "table", text))
    elif block.data.groups:  # The paper gives two decimals for these, and the second can break a tie.
        for column in frame.columns:
            column.metric = replace(column.metric, decimals=2)
        rank(frame.means)
        frame.notices = [notice for notice in frame.notices if notice.code != SWEEP_ORACLE]
        notices += explain_best(by_row(frame.means))
    frame.notices += [*notices, *_explain_departures(frame.means)]


def _figure(records: list[Record], column: Column, columns: list[Column]) -> OverSeeds:
    parts = [other for other in columns if other.visit]
    if column.average and {part.name for part in parts} != set(CORRUPTIONS):  # The published average is over all 15.
        return OverSeeds(mean=mean_of(_figure(records, part, columns).mean for part in parts))
    metric = column.metric
    name, convert = ("accuracy", metric.from_accuracy) if metric.from_accuracy else (metric.name, float)
    for record in records:
        # The biased datasets' records name no part. They are of the test split.
        if record["metric"] == name and (record["corruption"] or "test") == column.name:
            return OverSeeds(mean=convert(float(record["mean"])), std=float(record["std"]) if record["std"] else None)
    return OverSeeds()


def _difference(ours: Mean, theirs: float | None) -> Mean | None:
    if ours.mean is None or theirs is None:
        return None
    seeds = differences(ours.seeds, dict.fromkeys(ours.seeds, theirs))
    return Mean(seeds, ours.mean - theirs, row=ours.row, column=ours.column, flags=ours.flags, signed=True)


def _departures(row: Row, dataset: str, model: str) -> list[str]:
    """How the row's setup differs from that of the figures which the paper gives for `model`."""
    stream = row.stream
    words = [*stream.model.departures, *stream.scenario.departures, *stream.method.departures]
    if stream.model.preset != model:
        words.insert(0, f"the model is {stream.model.label}, not {model}, so the published rows are context only")
    if stream.severity not in (None, SEVERITY):
        words.append(f"severity {stream.severity}, not {SEVERITY}")
    words += texts(row.caveats)
    sizes = {part.size for entry in row.entries for part in entry.stream.parts} - {IMAGES[dataset]}
    if sizes and not row.partial_data:
        words.append(f"parts of {listed(f'{size:,}' for size in sorted(sizes))} images, not {IMAGES[dataset]:,}")
    if row.seeds != SEEDS:
        words.append(f"{seeds_in_words(row.seeds, 6)}, not {listed(SEEDS)}")
    return words + REMARKS.get(stream.method.name, [])


def _explain_departures(means: list[Mean]) -> Iterator[Notice]:
    rows = {mean.row: mean.published.departures for mean in means if mean.published}
    own = list(rows.values())
    if own and not any(own):
        text = "The model, the settings, the seeds and the number of images are the paper's."
        yield Notice("as_in_paper", "table", text)
    if shared := [word for word in own[0] if all(word in words for words in own)] if len(own) > 1 else []:
        yield Notice("not_as_in_paper", "table", f"Not as in the paper: {'; '.join(shared)}.")
    for row, words in rows.items():
        if rest := [word for word in words if word not in shared]:
            yield Notice("not_as_in_paper", "table", f"Not as in the paper, for {row.label}: {'; '.join(rest)}.")
