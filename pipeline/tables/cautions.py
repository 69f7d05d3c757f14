"""The warnings that a run opened with. Whoever reads its tables may never have seen those lines."""

import re
from collections.abc import Iterable, Iterator

from pipeline.scoring.forgetting import PROBE_METRICS
from pipeline.tables.blocks import Entry
from pipeline.tables.measures import Measure


def cautions(entries: Iterable[Entry], measure: Measure) -> list[str]:
    """Those of the streams' dataset and scenario, and of the probe if the figures are the probe's."""
    places = dict.fromkeys((entry.folder, entry.stream.dataset, entry.stream.scenario.label) for entry in entries)
    found: list[str] = []
    for folder, dataset, scenario in places:
        briefing = "\n".join(folder.plan.briefing)
        about = rf"(?mi)^warning: (in (?:{re.escape(dataset)}|{re.escape(scenario)}), .*)"
        found += [f"Warning: {words}" for words in re.findall(about, briefing)]
        if measure.name in PROBE_METRICS:
            found += _of_probe(briefing)
    return list(dict.fromkeys(found))


def _of_probe(briefing: str) -> Iterator[str]:
    for indented in re.findall(r"(?m)^Probe: .*((?:\n .*)+)", briefing):
        for line in indented.splitlines():
            if "WARNING" in line or "ASSUMED" in line:
                yield f"Warning about the probe: {line.strip().removeprefix('WARNING: ')}."
