"""The warnings that a run opened with. Whoever reads its tables may never have seen those lines."""

from collections.abc import Iterable

from pipeline.scoring.forgetting import PROBE_METRICS
from pipeline.tables.blocks import Entry
from pipeline.tables.measures import Measure


def cautions(entries: Iterable[Entry], measure: Measure) -> list[str]:
    """Those of the streams' dataset and scenario, and of the probe if the figures are the probe's."""
    found = (
        notice.warning
        for folder, scenario in dict.fromkeys((entry.folder, entry.stream.scenario.label) for entry in entries)
        for notice in folder.plan.notices
        if notice.label in (None, scenario) and (notice.scope != "probe" or measure.name in PROBE_METRICS)
    )
    return list(dict.fromkeys(found))
