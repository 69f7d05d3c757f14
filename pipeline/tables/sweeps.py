"""Rows of one method with different settings: sweeps and ablations."""

from collections.abc import Iterable
from typing import Any

from pipeline.tables.blocks import Row, grouped
from pipeline.tables.results_file import as_text

_IDENTITY = ("name", "code", "revision")  # These say which method it is, and are no settings.


def setting_keys(rows: Iterable[Row]) -> list[str]:
    """Such as "method.lr" and "scenario.batch_size"."""
    keys = dict.fromkeys(key for row in rows for key in row.settings)
    return [key for key in keys if short_name(key) not in _IDENTITY]


def short_name(key: str) -> str:
    """The setting as a grid's entry names it."""
    return key.partition(".")[2] or key


def shown(value: Any) -> str:
    return "" if value is None else ("on" if value else "off") if isinstance(value, bool) else as_text(value)


def differing(rows: list[Row]) -> list[str]:
    """The settings of their method in which the rows differ."""
    keys = [key for key in setting_keys(rows) if key.startswith("method.")]
    return [key for key in keys if any(row.settings.get(key) != rows[0].settings.get(key) for row in rows)]


def ablated(rows: list[Row]) -> list[str]:
    """The settings that get a column. A plain sweep of numbers needs none, since its labels state them."""
    keys: list[str] = []
    for own in grouped(rows, lambda row: (row.stream.method.name, row.conditions)).values():
        varied = differing(own)
        if not (_numeric(varied, own) and all(row.states(short_name(key)) for key in varied for row in own)):
            keys += varied
    return list(dict.fromkeys(keys))


def one_sweep(row: Row, other: Row) -> bool:
    """Whether two rows try one method at two values. Variants that the user has named count only if numbers differ."""
    if row.stream.method.name != other.stream.method.name or not (keys := differing([row, other])):
        return False
    if bool(row.stream.method.chosen_by) != bool(other.stream.method.chosen_by):  # A tuned row beside the default.
        return False
    return row.label_of("method").name == other.label_of("method").name or _numeric(keys, [row, other])


def _numeric(keys: list[str], rows: list[Row]) -> bool:
    return all(type(row.settings.get(key)) in (int, float) for key in keys for row in rows)
