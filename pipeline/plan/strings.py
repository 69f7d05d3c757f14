"""The strings inside plain data, such as the paths among a plug-in's settings."""

from collections.abc import Callable, Mapping
from typing import Any


def with_texts(value: Any, change: Callable[[str], Any]) -> Any:
    """A copy in which each string that is a value has been changed."""
    if isinstance(value, dict):
        return {key: with_texts(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [with_texts(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def renamed(value: Any, names: Mapping[str, str]) -> Any:
    return with_texts(value, lambda text: names.get(text, text))


def texts_in(value: Any) -> list[str]:
    found: list[str] = []
    with_texts(value, found.append)
    return found
