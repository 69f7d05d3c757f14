"""Marking the forgetting of a row that had little to lose."""

from pipeline.tables.blocks import grouped
from pipeline.tables.layout import Table, lay_out
from pipeline.tables.marks import LOW_START, MARKS, listed
from pipeline.tables.measures import measure_named

MARGIN = 2  # Points. Rows never start quite alike, and a mark on every one would say nothing.


def mark_low_starts(table: Table) -> None:
    """Each row's forgetting counts from its own first probe, so a method that starts badly seems to keep more."""
    (before,) = lay_out(table.block, [measure_named("probe_accuracy_before")])
    cases: dict[str, str] = {}
    for peers in grouped(zip(table.lines, before.lines, strict=True), lambda pair: pair[0].row.conditions).values():
        for index in range(len(table.columns)):
            starts = [(line, mean) for line, first in peers if (mean := first.cells[index].mean) is not None]
            highest = max((start for _, start in starts), default=0.0)
            for line, start in starts:
                if highest - start > MARGIN:
                    line.cells[index].marks.append(LOW_START)
                    cases[line.label] = f"{line.label} at {start:.1f}, against {highest:.1f}"
    if cases:
        sign, words = MARKS[LOW_START]
        table.notes.append(f"{sign} {words}: {listed(cases.values(), 6, '; ')}. Compare the rows' probe_accuracy.")
