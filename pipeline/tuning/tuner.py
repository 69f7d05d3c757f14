"""From a grid with sweeps to the run that tries them, and from that run's results to tuned.yaml."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pipeline.data.dataset import Dataset
from pipeline.driver.planning import Request
from pipeline.errors import InputError, several
from pipeline.files import write_atomically
from pipeline.grid.inputs import blaming
from pipeline.grid.load import read_grid
from pipeline.grid.printing import as_yaml
from pipeline.grid.schema import Grid
from pipeline.grid.sweeps import labelled_entries
from pipeline.messages import counted, say
from pipeline.notices import Notice
from pipeline.plan.chosen_by import WITH_LABELS, Criterion
from pipeline.plan.selection import select
from pipeline.plan.stream import Stream
from pipeline.store.folder import RunFolder
from pipeline.tables.blocks import grouped
from pipeline.tuning.candidates import Entry, candidates_of, only_without, swept_entries
from pipeline.tuning.ranking import Ranking

TUNED = "tuned.yaml"
_HEADER = "# Written by deyo tune, which replaces it each time. Tables quote each method's `chosen_by`.\n"


class Tuner:
    """Run `request`, and then call `rank` and `write` with its folder."""

    def __init__(self, request: Request, on: Sequence[str], criterion: Criterion) -> None:
        self.criterion = criterion
        with blaming(str(request.grid)):
            dataset = None if request.dataset is None else str(request.dataset)
            self.written = read_grid(request.grid, request.settings, dataset)
            self.grid = Grid.checked(self.written)
            if not (swept := swept_entries(self.written["methods"])):
                raise InputError("no method has a sweep to tune. Write one as {name: tent, lr: {sweep: [0.01, 0.1]}}.")
            closed = [scenario.label for scenario in self.grid.scenarios if not scenario.outliers]
            if criterion == "h_score" and closed:
                raise InputError(
                    f"--by h_score needs `outliers` in every scenario, and there are none in {several(closed)}. "
                    "Tune such a scenario in a grid of its own, with --by accuracy."
                )
        if not (parts := list(dict.fromkeys(filter(None, (name.strip() for name in ",".join(on).split(",")))))):
            raise InputError("--on names no part. Give corruptions or domains, or `all` for those of the grid.")
        changes = {
            "name": f"{self.grid.name}-tuning",
            "corruptions": self.grid.corruptions if [name.lower() for name in parts] == ["all"] else parts,
            "methods": list(swept.values()),
        }
        settings = [f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in changes.items()]
        self.request = replace(request, settings=[*request.settings, *settings])

    def rank(self, folder: RunFolder) -> list[Ranking]:
        """Empty, with a message, until every candidate has a result for the same parts and seeds."""
        planned = folder.plan.listed
        wanted = {_trial(stream) for stream in select(planned, self.request.only)}
        by_label = grouped(planned, lambda stream: stream.method.label)
        entrants = [
            (candidate, [stream for stream in streams if _trial(stream) in wanted], (candidate.rivalry, place))
            for candidate in candidates_of(self.written["methods"])
            for place, streams in grouped(
                sorted(filter(candidate.ran, by_label.get(candidate.entry["label"], [])), key=_trial),
                lambda stream: (stream.model.label, stream.scenario.label),
            ).items()
        ]
        needed = {stream.id: stream for _, streams, _ in entrants for stream in streams}
        results = {name: result for name, stream in needed.items() if (result := folder.result(stream))}
        results = {name: result for name, result in results.items() if name not in folder.outdated}
        if len(results) < len(needed) or not all(streams for _, streams, _ in entrants):
            lacking = len(needed) - len(results)
            cause = f"{counted(lacking, 'stream')} without a result" if lacking else "--only leaves out a whole sweep"
            stale = f" {folder.path / TUNED} is from an earlier tuning." if (folder.path / TUNED).exists() else ""
            say(f"Nothing is chosen yet: {cause}. Run `deyo tune` again to complete the sweeps.{stale}")
            return []
        contests = grouped(entrants, lambda entrant: entrant[2]).values()
        return [Ranking([entrant[:2] for entrant in rivals], results, self.criterion) for rivals in contests]

    def write(self, folder: RunFolder, rankings: list[Ranking]) -> Path:
        for ranking in rankings:
            for notice in ranking.notices:
                say(notice.warning)
        changes = {"name": f"{self.grid.name}-tuned", "methods": self._methods(rankings)}
        grid = self.written | changes | self._test_parts(folder, rankings)
        write_atomically(folder.path / TUNED, (_HEADER + as_yaml(grid)).encode())
        return folder.path / TUNED

    def _test_parts(self, folder: RunFolder, rankings: list[Ranking]) -> dict[str, list[str]]:
        """The grid's parts without those whose labels were used, unless that leaves none."""
        from pipeline.grid.planner import part_names  # It imports torch, which a malformed grid need not wait for.

        if self.criterion not in WITH_LABELS:
            return {}
        used = {name for ranking in rankings for name in ranking.choice.parts}
        names = part_names(Dataset.open(folder.plan.data.location), self.grid.corruptions)
        if remaining := [name for name in names if name not in used]:
            return {"corruptions": remaining}
        text = "the choice used the labels of every test part. Tables will mark those results as an oracle."
        say(Notice("oracle", "run", text).warning)
        return {}

    def _methods(self, rankings: list[Ranking]) -> list[Entry]:
        """The grid's methods in their order, with the winners in place of the sweeps."""
        swept = swept_entries(methods := self.written["methods"])
        fixed = {position: entry for position, entry in enumerate(methods) if position not in swept}
        taken = {entry["label"] for entry in labelled_entries("methods", list(fixed.values()))}
        winners = [(ranking.best.candidate.position, self._winner(ranking, taken)) for ranking in rankings]
        return [entry for _, entry in sorted([*fixed.items(), *winners], key=lambda pair: pair[0])]

    def _winner(self, ranking: Ranking, taken: set[str]) -> Entry:
        candidate, choice = ranking.best.candidate, ranking.choice
        only: dict[str, Any] = only_without(candidate.written, "model", "scenario")
        only |= {"model": choice.model} if len(self.grid.models) > 1 else {}
        only |= {"scenario": choice.scenario} if len(self.grid.scenarios) > 1 else {}
        label = f"{candidate.method} (tuned)" if candidate.method in taken else candidate.method
        settings = {key: value for key, value in candidate.entry.items() if key not in ("label", "only", "chosen_by")}
        entry = {"name": settings["name"], "label": label, **settings} | ({"only": only} if only else {})
        return entry | {"chosen_by": choice.model_dump(exclude_defaults=True)}


def _trial(stream: Stream) -> tuple[str, int, int]:
    return stream.corruption, stream.severity or 0, stream.seed
