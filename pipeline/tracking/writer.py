"""The process that writes the mirror, so that MLflow's import, locks and timeouts never delay the driver."""

import os
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

from filelock import FileLock, Timeout

from pipeline.store.folder import RunFolder
from pipeline.store.outcomes import Result
from pipeline.tables.blocks import grouped
from pipeline.tracking.database import OWN
from pipeline.tracking.records import keyed_runs, stream_record, summary_records, tables_record
from pipeline.tracking.target import Target, TrackingError
from pipeline.tracking.views import STREAMS, SUMMARY

RETRY_SECONDS = (1, 2, 4, 8, 15, 30)  # The last is repeated.


@dataclass(frozen=True)
class Finish:
    """The last request. Those before it are stream ids."""

    artifacts: Mapping[str, bytes] | None


class Writer:
    def __init__(self, folder: RunFolder, target: Target, answer: Callable[[str, Any], None]) -> None:
        self.folder, self.target, self.answer = folder, target, answer
        self.runs = keyed_runs(folder.plan)
        self.keys = grouped(self.runs, lambda key: self.runs[key].id)
        self.results: dict[str, Result] = {}
        self.written: set[str] = set()

    def serve(self, requests: Connection) -> None:
        """Mirror until asked to finish. After a fault, ask the store what it lacks and start again."""
        finish, faults = None, 0
        while True:
            try:
                with ExitStack() as stack:
                    self.lock(stack)
                    self.catch_up()
                    while finish is None:
                        faults = 0  # Never after the last request, or a fault in the summary would repeat for ever.
                        if isinstance(request := requests.recv(), Finish):
                            finish = request
                        elif request in self.keys:
                            self.write(request)
                    self.summarise(finish.artifacts)
                return self.answer("done", len(self.written))
            except Exception as error:
                faults += 1
                if finish is not None and faults > 1:
                    return self.answer("failed", self.explain(error))
                if faults == 2:  # One fault alone may be a dropped connection.
                    self.answer("down", self.explain(error))
                deadline = time.monotonic() + RETRY_SECONDS[min(faults, len(RETRY_SECONDS)) - 1]
                while finish is None and requests.poll(max(0, deadline - time.monotonic())):
                    if isinstance(request := requests.recv(), Finish):
                        finish = request

    def lock(self, stack: ExitStack) -> None:
        """Two writers for one folder would each create the runs that both found missing."""
        with suppress(OSError):  # The folder may be read-only, or its file system without locks.
            try:
                stack.enter_context(FileLock(self.folder.path / ".mlflow.lock", timeout=2, fallback_to_soft=False))
            except Timeout:
                raise TrackingError("another process is mirroring this folder") from None

    def catch_up(self) -> None:
        from pipeline.tracking.client import Experiment, connect

        target = self.target
        own = target.database is not None and target.database.resolve() == (self.folder.path / OWN).resolve()
        self.client = connect(target, own, lambda text: self.answer("note", text))
        self.experiment = Experiment(self.client, target, STREAMS, self.folder.plan.run_id or "-")
        for stream_id in self.keys:
            self.write(stream_id)
        for gone in self.experiment.runs.keys() - self.runs.keys():
            self.note(gone, self.experiment.supersede(gone))

    def write(self, stream_id: str) -> None:
        """Write the stream's run under each of its labels."""
        stream = self.runs[stream_id]
        self.results.pop(stream_id, None)
        if result := self.folder.result(stream):
            self.results[stream_id] = result
        outcome = result or self.folder.failure(stream)
        for key in self.keys[stream_id]:
            if outcome:
                self.note(key, self.experiment.write(stream_record(self.runs[key], outcome, key)))
            else:  # The stream has yet to run. An earlier failure stays until the next attempt has ended.
                self.note(key, self.experiment.supersede(key, keep_failed=True))

    def summarise(self, artifacts: Mapping[str, bytes] | None) -> None:
        """Summaries get their own experiment, so that a search of the main one finds only streams."""
        from pipeline.tracking.client import Experiment

        for stream_id in self.keys:  # The driver does not announce the results of other shards.
            self.write(stream_id)
        summary = Experiment(self.client, self.target, SUMMARY, self.experiment.run_id)
        records = list(summary_records(self.folder.plan.listed, self.results))
        if artifacts:
            records.append(tables_record(artifacts, time.time()))
        summary.delete_all_but({record.key: record.version for record in records})
        for record in records:
            summary.write(record)
            self.answer("alive", None)
        if artifacts:
            summary.upload("tables", artifacts)

    def note(self, key: str, changed: bool) -> None:
        if changed:
            self.written.add(key)
            self.answer("alive", None)

    def explain(self, error: BaseException) -> str:
        """Prefer the innermost network error. The libraries wrap it in a paragraph."""
        cause: BaseException | None = error
        while cause is not None and not isinstance(error, TrackingError):
            error = cause if isinstance(cause, OSError) else error
            cause = cause.__cause__ or cause.__context__
        if getattr(error, "error_code", None) == "PERMISSION_DENIED":
            return (
                f"this account may not change the experiment {self.target.experiment!r}. If it is another user's, "
                "give --experiment a name of your own, or ask its owner for the MANAGE permission"
            )
        text = " ".join(self.target.redact(str(error)).split()) or type(error).__name__
        return text if len(text) < 400 else f"{text[:400]}..."


def main() -> None:
    link = Connection(0)  # The standard input is a socket to the driver.
    path, target, driver = link.recv()

    def watch() -> None:
        # The socket alone cannot tell that the driver was killed: a process that it forked may keep it open.
        while os.getppid() == driver:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
    Writer(RunFolder(path), target, lambda *answer: link.send(answer)).serve(link)
    os._exit(0)
