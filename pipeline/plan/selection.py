"""Picking some of a plan's streams: `--only`, a method's `only:`, and `--shard`."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from pipeline.errors import InputError, unknown
from pipeline.plan.plan import Plan
from pipeline.plan.stream import AXES, Stream

_SPELLINGS = {"domain": "corruption", "domains": "corruption", "severities": "severity", "id": "stream_id"}


def axis_named(name: str, axes: Sequence[str] = AXES) -> str:
    name = name.strip().lower()
    axis = _SPELLINGS.get(name, name.removesuffix("s"))
    if axis not in axes:
        raise InputError(unknown("axis", name, axes))
    return axis


def select(streams: Sequence[Stream], only: Iterable[str]) -> list[Stream]:
    """Keep the streams that match "AXIS=VALUE" conditions: any value of one axis, and all of the axes."""
    conditions = defaultdict(list)
    for condition in only:
        axis, equals, value = condition.partition("=")
        if not equals:
            raise InputError(f"--only {condition}: write AXIS=VALUE, such as method=deyo.")
        conditions[axis_named(axis, (*AXES, "stream_id"))].append(value.strip())
    kept = list(streams)
    for axis, values in conditions.items():
        known = {name for stream in streams for name in names_on(stream, axis)}
        # A label may itself hold a comma, so a value is a list only when it names nothing as a whole.
        wanted = [item for value in values for item in ([value] if value.lower() in known else value.split(","))]
        wanted = [value.strip().lower() for value in wanted]
        for value in wanted:
            if value not in known:
                raise InputError(f"--only: {unknown(axis, value, sorted(known))}")
        kept = [stream for stream in kept if names_on(stream, axis).intersection(wanted)]
    if conditions and not kept:
        raise InputError("--only: no stream meets all these conditions at once.")
    return kept


def chosen(plan: Plan, only: Iterable[str]) -> list[Stream]:
    """The folder's own streams that meet the conditions, under any of their labels."""
    wanted = {stream.id for stream in select(plan.listed, only)}
    return [stream for stream in plan.own_streams if stream.id in wanted]


def names_on(stream: Stream, axis: str) -> set[str]:
    if axis == "stream_id":
        return {stream.id}
    entry = getattr(stream, axis)
    return {entry.name.lower(), entry.label.lower()} if hasattr(entry, "label") else {str(entry).lower()}


def shard_of(plan: Plan, shard: str) -> list[str]:
    """The ids in shard "I/N". They depend on the plan alone, so N separate jobs agree on who takes what."""
    match = re.fullmatch(r"(\d+)/(\d+)", shard.strip())
    if not match or not 0 <= (index := int(match[1])) < (count := int(match[2])):
        raise InputError(f"--shard {shard}: write I/N, with I from 0 to N - 1.")
    taken = set().union(*dealt(groups_of(plan), count)[index : index + 1])
    return [stream.id for stream in plan.streams if stream.id in taken]


class Group(NamedTuple):
    cost: float
    ids: set[str]


def groups_of(plan: Plan) -> list[Group]:
    """Streams that read one computation stay together with it, or several shards would each compute it."""
    group_of: dict[str, set[str]] = {}
    for stream in plan.streams:
        group = {stream.id}.union(*(group_of.get(name, {name}) for name in stream.computations))
        group_of.update(dict.fromkeys(group, group))
    cost = {stream.id: stream.cost for stream in plan.streams + plan.computations}
    distinct = {min(group): group for group in group_of.values()}
    return [Group(sum(cost[name] for name in sorted(group)), group) for group in distinct.values()]


def dealt(groups: list[Group], count: int) -> list[set[str]]:
    """At most `count` shares of about equal cost. The costliest group goes first, each to the lightest share."""
    loads = [0.0] * min(count, len(groups))
    shares: list[set[str]] = [set() for _ in loads]
    for group in sorted(groups, key=lambda group: (-group.cost, min(group.ids))):
        lightest = loads.index(min(loads))
        loads[lightest] += group.cost
        shares[lightest] |= group.ids
    return shares
