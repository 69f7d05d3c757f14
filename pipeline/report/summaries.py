"""The tables that only the report has: the gain over the source model, and each method at a glance."""

from dataclasses import replace

from pipeline.notices import Notice
from pipeline.plan.stream import Method
from pipeline.scoring.statistics import differences, over_seeds
from pipeline.tables.blocks import Block, grouped
from pipeline.tables.columns import Column
from pipeline.tables.flags import in_order
from pipeline.tables.labels import listed
from pipeline.tables.means import Frame, Mean, by_row, overall, rank
from pipeline.tables.metrics import metric_named
from pipeline.tables.notes import explain_best, explain_flags


def gains(frame: Frame) -> Frame | None:
    """Each row's gain over the unadapted model under the same conditions, seed by seed. None without such a pair."""
    rows = by_row(frame.means)
    unadapted = [row for row in rows if _is_unadapted(row.stream.method)]
    unadapted.sort(key=lambda row: bool(row.stream.method.plugin))  # A plug-in may have changed the model.
    baselines = {key: own[0] for key, own in grouped(unadapted, lambda row: row.conditions).items()}
    means = [
        _gain(*pair)
        for row, own in rows.items()
        if (baseline := baselines.get(row.conditions, row)) is not row
        for pair in zip(own, rows[baseline], strict=True)
    ]
    if not means or frame.columns[0].metric.name in ("forgetting", "missed_percent"):  # The baseline's are 0.
        return None
    rank(means)
    name, notices = listed(row.stream.method.label for row in baselines.values()), explain_best(by_row(means))
    if alone := ", ".join(row.label for row in rows if row.conditions not in baselines):
        text = f"Left out, as {name} did not run under the same conditions: {alone}."
        notices.insert(0, Notice("unpaired_rows", "table", text))
    scenario = frame.block.stream.scenario
    several = frame.columns[0].span or scenario.outliers or scenario.stream_speed  # Such a block has several tables.
    of = f": {frame.title}" if several else ""
    return Frame(frame.block, f"Gain over {name} (points, paired by seed){of}", frame.columns, means, notices)


def _is_unadapted(method: Method) -> bool:
    """It declares that neither order nor seed matters, and it has nothing to set."""
    return not (method.uses_order or method.uses_seed or method.settings)


def _gain(ours: Mean, source: Mean) -> Mean:
    found = over_seeds(differences(ours.seeds, source.seeds))
    return Mean(**vars(found), row=ours.row, column=ours.column, flags=in_order(ours.flags + source.flags), signed=True)


def at_a_glance(block: Block) -> Frame:
    of_texts = ["text_passes_per_image"] if block.stream.model.class_names else []
    names = "ece", "nll", "selected_percent", "passes_per_image", *of_texts, "seconds", "peak_memory_mb"
    metrics = [metric_named(name) for name in names]
    columns = [Column(metric.name, metric.heading, metric) for metric in metrics]
    rows = by_row([replace(mean, column=column) for column in columns for mean in overall(block, column.metric)])
    means, notices = [mean for own in rows.values() for mean in own], explain_flags(block, metrics) + explain_best(rows)
    return Frame(block, "Calibration and cost, for the average stream", columns, means, notices)
