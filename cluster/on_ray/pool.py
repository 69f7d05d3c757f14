"""A pool of Ray actors. The driver keeps one call in flight to each, and never waits for any one of them."""

import itertools
import math
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import ray
from ray import cloudpickle
from ray.exceptions import RayError, RayTaskError

from cluster.events import Remark, Started
from cluster.jobs import Options
from cluster.on_ray.actor import Actor, Launcher, fault_of
from cluster.on_ray.bad_nodes import PROOFS, Suspects
from cluster.on_ray.capacity import Capacity
from cluster.pool import Pool, Ticket
from cluster.runner import POLL_SECONDS, Fault, Report
from cluster.sizing import Shape

IDLE_SECONDS = 30.0  # An idle actor stays this long, with its weights loaded, in case more jobs come.
LOAD_SECONDS = 600.0  # The least time that an actor gets to load. Imports from a shared disk can take minutes.
NOTICE_SECONDS = 30.0
SURVEY_SECONDS = 1.0


class RayPool(Pool):
    def __init__(self, worker: str, options: Options, embedded: bool) -> None:
        super().__init__(options)
        self._worker = worker
        self._capacity = Capacity(options, embedded)
        # An embedded node has the environment already, and actors start much sooner without one of their own.
        self._launcher = Launcher(options.hang_seconds, {} if embedded else options.environment)
        self._actors: list[Actor] = []
        self._suspects = Suspects()
        self._last_fault: dict[str, str] = {}  # On each node.
        self._now = 0.0  # Counts only time spent listening, so that a slow driver makes no actor look hung.
        self._surveyed = self._served = 0.0
        self._told = ""

    def close(self) -> None:
        for actor in list(self._actors):
            self._dismiss(actor)

    def _store(self, read: Callable[[], Any]) -> Any:
        return ray.put(read())

    def _shape_for(self, ticket: Ticket) -> Shape:
        if ticket.whole_gpu:
            return self._capacity.whole
        return self._capacity.light if ticket.job.light else self._capacity.ordinary

    def _advance(self) -> None:
        if self._now - self._surveyed > SURVEY_SECONDS:
            self._surveyed = self._now
            self._capacity.refresh()
        for actor in list(self._actors):
            if actor.state == "busy" and actor.answer is None:
                actor.ask(self._now, "poll", self._stopping)
            elif actor.state == "idle":
                self._employ(actor)
        if not self._stopping:
            self._scale()
            self._explain_waiting()
        if not self._outbox:
            self._listen()

    def _employ(self, actor: Actor) -> None:
        own, light = self._queues[actor.shape], self._queues[self._capacity.light]
        # Give the GPU up to light jobs that are far costlier. Otherwise they would run last.
        outranked = own and light and light is not own and light[-1].job.cost > 2 * own[-1].job.cost
        unneeded = not own and (any(self._queues.values()) or self._now - actor.since > IDLE_SECONDS)
        refused = actor.node in self._capacity.refused
        nodes = self._capacity.holding(actor.shape) | {actor.node}
        if unneeded or refused or (outranked and self._uncovered()[self._capacity.light] > 0):
            self._dismiss(actor)
        elif taken := self._take(actor.shape, lambda ticket: actor.node in self._suspects.places(ticket, nodes)):
            ticket, payload = taken
            ticket.node = actor.node
            news = dict(itertools.islice(self._shared.items(), actor.shared_sent, None))
            actor.state, actor.ticket, actor.shared_sent = "busy", ticket, len(self._shared)
            actor.ask(self._now, "start", cloudpickle.dumps(payload), news)
            self._outbox.append(Started(ticket.job.id, self._capacity.name(actor.node)))
        elif own:  # All these jobs wait for other nodes.
            self._dismiss(actor)

    def _avoided(self, shape: Shape) -> set[str]:
        """The nodes where a worker of this size is of no use now."""
        queue = self._queues[shape]
        shunned = self._suspects.shunned(queue, self._capacity.holding(shape)) if queue else set()
        return {*self._capacity.refused, *shunned}

    def _uncovered(self) -> dict[Shape, int]:
        """How many queued jobs have no idle or starting actor. Negative if there are spare actors."""
        coming = Counter(actor.shape for actor in self._actors if actor.state != "busy")
        return {shape: len(self._queues[shape]) - coming[shape] for shape in self._capacity.now}

    def _scale(self) -> None:
        """Ask for an actor for each queued job, the costliest first, as far as the cluster could hold them."""
        uncovered, capacity = self._uncovered(), self._capacity
        avoided = {shape: self._avoided(shape) for shape in uncovered}
        for actor in self._actors[::-1]:
            # One that avoids a node which is wanted again might wait for ever.
            if actor.state == "unplaced" and (uncovered[actor.shape] < 0 or actor.avoids - avoided[actor.shape]):
                uncovered[actor.shape] += 1
                self._dismiss(actor)
        part = {shape: 1 / count if count else math.inf for shape, count in capacity.at_most.items()}
        room = 1 + 1e-9 - sum(min(1, part[actor.shape]) for actor in self._actors)  # The free part of the cluster.
        while len(self._actors) < (self._options.workers or math.inf):
            wanted = [shape for shape, count in uncovered.items() if count > 0 and part[shape] <= room]
            if not wanted:
                return
            shape = max(wanted, key=lambda shape: self._queues[shape][uncovered[shape] - 1].job.cost)
            self._actors.append(self._launcher.launch(shape, avoid=avoided[shape]))
            uncovered[shape] -= 1
            room -= part[shape]

    def _explain_waiting(self) -> None:
        if any(actor.state != "unplaced" for actor in self._actors) or not any(self._queues.values()):
            self._served, self._told = self._now, ""
            return
        shape = next(shape for shape in self._capacity.now if self._queues[shape])
        if not self._capacity.now[shape] or self._now - self._served > NOTICE_SECONDS:
            reason = self._capacity.why_waiting(shape)
            if reason != self._told:
                self._told = reason
                self._outbox.append(Remark(reason))

    def _listen(self) -> None:
        asked = {actor.answer: actor for actor in self._actors if actor.answer is not None}
        began = time.monotonic()
        if not asked:
            time.sleep(POLL_SECONDS / 2)
        elif ray.wait(list(asked), timeout=POLL_SECONDS / 2)[0]:
            for answer in ray.wait(list(asked), num_returns=len(asked), timeout=0)[0]:
                self._hear(asked[answer])
        self._now += min(time.monotonic() - began, POLL_SECONDS)

        hang = self._options.hang_seconds
        limits = {"busy": hang + 2 * POLL_SECONDS, "loading": max(hang, LOAD_SECONDS)}
        for actor in list(self._actors):
            if actor.answer is not None and self._now - actor.since > limits.get(actor.state, math.inf):
                reason = f"the worker on {self._capacity.name(actor.node)} hung: no answer for {hang:g} s"
                self._lose(actor, Fault("lost", reason))

    def _hear(self, actor: Actor) -> None:
        answer, actor.answer = actor.answer, None
        try:
            value = ray.get(answer, timeout=self._options.hang_seconds)
        except RayError as error:
            fault = fault_of(error, self._capacity.name(actor.node))
            if actor.state == "loading" and isinstance(error, RayTaskError):
                self._admit(actor, fault)  # Not even this package can be imported there.
            else:
                self._lose(actor, fault)
            return
        if actor.state == "unplaced":
            actor.state, actor.node = "loading", value
            self._capacity.started("")
            actor.ask(self._now, "load", self._worker)
        elif actor.state == "loading":
            self._admit(actor, value)
        else:
            self._follow(actor, value)

    def _admit(self, actor: Actor, loaded: str | Fault) -> None:
        if objection := self._objection(loaded, self._capacity.name(actor.node)):
            self._dismiss(actor)
            self._refuse(actor.node, objection)
        else:
            actor.state, actor.since = "idle", self._now
            self._capacity.started(actor.node)

    def _follow(self, actor: Actor, report: Report) -> None:
        ticket = actor.ticket
        assert ticket
        self._receive(ticket, report)
        if isinstance(report.outcome, Fault) and report.outcome.kind != "permanent":
            self._dismiss(actor)  # The error may have spoiled the process, as a CUDA error does.
            if report.outcome.kind == "unfit":
                for other in [other for other in self._actors if other.node == actor.node and other.state != "busy"]:
                    self._dismiss(other)
                self._refuse(actor.node, f"On {self._capacity.name(actor.node)}, {report.outcome.reason}")
        elif report.outcome is not None:
            actor.state, actor.since, actor.ticket = "idle", self._now, None
            if not isinstance(report.outcome, Fault):
                for node in self._suspects.finished(ticket.job.id, actor.node):
                    self._give_up_on(node)

    def _settle(self, ticket: Ticket, fault: Fault) -> None:
        if fault.kind in ("error", "spoiled", "lost"):
            if ticket.node in self._capacity.refused:  # The job had started there before that was known.
                fault = replace(fault, kind="unfit")
            else:
                self._suspects.failed(ticket.job.id, ticket.node)
                self._last_fault[ticket.node] = fault.reason
        super()._settle(ticket, fault)

    def _give_up_on(self, node: str) -> None:
        running = [actor.ticket for actor in self._actors if actor.ticket]
        for ticket in itertools.chain(running, *self._queues.values()):
            ticket.forgive(node)
        if node in self._capacity.holding(self._capacity.light):  # A node that has gone needs no refusal.
            self._refuse(
                node,
                f"{PROOFS} jobs failed on {self._capacity.name(node)} and then finished elsewhere, so its failures "
                f"cost no attempt. The last was: {self._last_fault[node].rstrip('.')}.",
            )

    def _lose(self, actor: Actor, fault: Fault) -> None:
        self._dismiss(actor)
        if actor.ticket:
            self._settle(actor.ticket, fault)
        elif self._capacity.keeps_failing(actor.node, actor.launched):
            where = self._capacity.name(actor.node)
            self._refuse(
                actor.node, f"Workers keep dying on {where} before they are ready: {fault.traceback or fault.reason}"
            )

    def _refuse(self, node: str, objection: str) -> None:
        if node not in self._capacity.refused and not self._stopping:
            self._capacity.refuse(node, objection)
            self._outbox.append(Remark(f"{objection} The run goes on without that node."))

    def _dismiss(self, actor: Actor) -> None:
        """Kill the actor. Its pending call is dropped too, so nothing that it still sends is read."""
        self._actors.remove(actor)
        ray.kill(actor.handle)
