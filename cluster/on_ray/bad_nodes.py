"""Tells a bad node from a bad job, by trying a failed job elsewhere."""

from collections import Counter
from collections.abc import Iterable

from cluster.pool import Ticket

PROOFS = 3  # Jobs that failed on a node and then finished on another, while that node finished none.


class Suspects:
    def __init__(self) -> None:
        self._failed: dict[str, set[str]] = {}  # For each node, the jobs that failed there since it last finished one.
        self._proofs: Counter[str] = Counter()

    def failed(self, job_id: str, node: str) -> None:
        self._failed.setdefault(node, set()).add(job_id)

    def finished(self, job_id: str, node: str) -> list[str]:
        """The nodes that this shows to be bad."""
        self._failed.pop(node, None)
        del self._proofs[node]
        blamed = [other for other, jobs in self._failed.items() if job_id in jobs]
        self._proofs.update(blamed)
        return [other for other in blamed if self._proofs[other] == PROOFS]

    def places(self, ticket: Ticket, nodes: set[str]) -> set[str]:
        """Where the job may run. A bad node is always free, so it would otherwise use up all the job's attempts."""
        if not (tried := {*ticket.errors, *ticket.losses}):
            return nodes
        failures = {node: len(self._failed.get(node, ())) for node in nodes - tried or nodes}
        fewest = min(failures.values(), default=0)
        return {node for node, count in failures.items() if count == fewest}

    def shunned(self, tickets: Iterable[Ticket], nodes: set[str]) -> set[str]:
        """The nodes on which none of these jobs may run."""
        left = set(nodes)
        for ticket in tickets:
            if not (left := left - self.places(ticket, nodes)):
                break
        return left
