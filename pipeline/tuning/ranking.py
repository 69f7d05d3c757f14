"""Ranking one method's candidates, for one model and scenario."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from pipeline.errors import InputError
from pipeline.grid.sweeps import sweeps_of
from pipeline.notices import Notice
from pipeline.plan.chosen_by import Choice, Criterion
from pipeline.plan.stream import Stream
from pipeline.scoring.metrics import METRICS, Metric
from pipeline.scoring.open_set import OPEN_SET
from pipeline.scoring.statistics import OverSeeds, over_seeds
from pipeline.store.outcomes import Result
from pipeline.tables.blocks import grouped
from pipeline.tables.flags import scores_noise
from pipeline.tables.formats import printable
from pipeline.tables.layout import Cell
from pipeline.tuning.candidates import Candidate

CRITERIA: dict[Criterion, Metric] = {
    "accuracy": METRICS["accuracy"],
    "h_score": OPEN_SET["h_score"],
    "entropy": METRICS["mean_entropy"],
    "information": METRICS["information"],
}


@dataclass
class Place:
    candidate: Candidate
    streams: list[Stream]
    score: OverSeeds
    flags: list[Notice]

    @property
    def settings(self) -> dict[str, Any]:
        return self.streams[0].method.settings


class Ranking:
    """`places` has the best first. Ties keep the grid's order, and a candidate without a score comes last."""

    def __init__(
        self, rivals: list[tuple[Candidate, list[Stream]]], results: Mapping[str, Result], criterion: Criterion
    ) -> None:
        self.criterion, self.metric = criterion, CRITERIA[criterion]
        distinct = [same[0] for same in grouped(rivals, lambda rival: rival[1][0].id).values()]
        sign = -1 if self.metric.higher_is_better else 1
        self.places = sorted(
            (self._place(candidate, streams, results) for candidate, streams in distinct),
            key=lambda place: math.inf if place.score.mean is None else sign * place.score.mean,
        )
        self.best = self.places[0]
        stream = self.best.streams[0]
        self.title = f"{self.best.candidate.method} · {stream.model.label} · {stream.scenario.label}"
        if len({results[stream.id].usage.weights_digest for place in self.places for stream in place.streams}) > 1:
            raise InputError(f"{self.title}: its streams used different weights. Compute them again with --rerun.")
        if self.best.score.mean is None:
            cause = "every value gave logits that are not finite. Sweep gentler ones."
            if self.metric.needs_outliers and stream.limit:
                cause += " Or else `limit` ends a stream before a part has an outlier. Then raise it."
            raise InputError(f"{self.title}: {cause}")
        if self.metric.needs_outliers and any(scores_noise(s, results[s.id]) for p in self.places for s in p.streams):
            raise InputError(
                f"{self.title}: it returns log-probabilities, whose energy is 0, so its H-score is rounding noise. "
                "Give the `outliers` `score: entropy`, or use --by accuracy. No stream will run again."
            )

    def _place(self, candidate: Candidate, streams: list[Stream], results: Mapping[str, Result]) -> Place:
        parts = grouped(streams, lambda stream: (stream.corruption, stream.severity)).values()
        figures = {s.id: results[s.id].scores.numbers(s.scenario)[self.metric.name] for s in streams}
        score = over_seeds(*({stream.seed: figures[stream.id] for stream in own} for own in parts))
        flags = {flag for stream in streams if (flag := results[stream.id].flag)}
        return Place(candidate, streams, score, sorted(flags, key=str))

    @property
    def tried(self) -> dict[str, list[Any]]:
        """Each setting that was swept, or in which two entries differ, with every candidate's value."""
        entries = [place.candidate.written for place in self.places]
        swept = {key for entry in entries for key in sweeps_of("methods", entry)}
        given = dict.fromkeys(key for entry in entries for key in entry if key in self.best.settings)
        values = {key: [place.settings[key] for place in self.places] for key in given}
        return {key: own for key, own in values.items() if key in swept or own.count(own[0]) < len(own)}

    @property
    def choice(self) -> Choice:
        streams = self.best.streams
        edges: dict[str, Literal["lowest", "highest"]] = {}
        for key, values in self.tried.items():
            numbers = {value for value in values if type(value) in (int, float)}
            if len(numbers) > 1 and (chosen := self.best.settings[key]) in (min(numbers), max(numbers)):
                edges[key] = "lowest" if chosen == min(numbers) else "highest"
        return Choice(
            criterion=self.criterion,
            among=len(self.places),
            settings={key: self.best.settings[key] for key in self.tried},
            edges=edges,
            dataset=streams[0].dataset,
            parts=list(dict.fromkeys(part.name for stream in streams for part in stream.parts)),
            severities=sorted({part.severity for stream in streams for part in stream.parts if part.severity}),
            model=streams[0].model.label,
            scenario=streams[0].scenario.label,
        )

    @property
    def notices(self) -> list[Notice]:
        notices = []
        for key, end in self.choice.edges.items():
            text = f"{key}={self.best.settings[key]} is the {end} value tried. A better one may lie beyond it."
            notices.append(Notice("edge_of_sweep", "run", f"{self.title}: {text}"))
        return notices

    def __str__(self) -> str:
        metric, keys, rows = self.metric, list(self.tried), []
        for place in self.places:
            cell = Cell(**vars(place.score), decimals=metric.decimals + 1)
            tied = place.score.mean == self.best.score.mean
            remarks = ["chosen" if place is self.best else "tied" if tied else "", *map(str, place.flags)]
            settings = printable(", ".join(f"{key}={place.settings[key]}" for key in keys))
            figure = " ± ".join(filter(None, [cell.figure, cell.spread]))
            rows.append((settings, figure, ", ".join(filter(None, remarks))))
        left, right = (max(len(row[column]) for row in rows) for column in (0, 1))
        heading = f"{self.title}: {metric.heading} on {', '.join(self.choice.parts)}, n = {len(self.best.score.seeds)}"
        lines = [f"{rank:>3}  {a:<{left}}  {b:<{right}}  {c}".rstrip() for rank, (a, b, c) in enumerate(rows, 1)]
        return "\n".join([printable(heading), *lines])
