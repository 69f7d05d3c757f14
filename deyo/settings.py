"""Typed settings: how a method declares them, and how a user's values are checked."""

import dataclasses
import difflib
import functools
import math
import numbers
import types
import typing
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, dataclass_transform

# A grid's entry and a method's constructor have their own use for these. One more would break users' methods.
RESERVED = frozenset(
    {"name", "label", "only", "sweep", "code", "revision", "model", "seed", "batch_size", "mean", "std"}
)


@dataclasses.dataclass(frozen=True)
class Range:
    """The numbers that a setting allows, ends included, as in `Annotated[float, Range(0, 1)]`."""

    low: float = -math.inf
    high: float = math.inf
    exclude_low: bool = False

    def __contains__(self, value: float) -> bool:
        return self.low <= value <= self.high and not (self.exclude_low and value == self.low)

    def __str__(self) -> str:
        low = f"{'above' if self.exclude_low else 'at least'} {self.low:g}" if self.low > -math.inf else ""
        high = f"at most {self.high:g}" if self.high < math.inf else ""
        return " and ".join(filter(None, (low, high)))


Count = Annotated[int, Range(1)]
Fraction = Annotated[float, Range(0, 1)]
NonNegative = Annotated[float, Range(0)]
Positive = Annotated[float, Range(0, exclude_low=True)]


@dataclass_transform(kw_only_default=True)
@dataclasses.dataclass(kw_only=True)
class Settings:
    """A method's settings. Every subclass is a read-only dataclass, and each of its fields is a key in a grid."""

    def __init_subclass__(cls) -> None:
        annotations = dict(cls.__annotations__)
        inherited = {field.name for field in dataclasses.fields(cls)}
        for name, value in vars(cls).items():
            if name.startswith("_") or name in annotations or hasattr(value, "__get__"):
                continue
            # A dataclass would ignore `lr = 0.1` in silence, for want of a type.
            if name not in inherited:
                raise TypeError(f"The setting {name} in {cls.__qualname__} needs a type, as in `{name}: float = 0.5`.")
            annotations[name] = _hints(next(base for base in cls.__mro__[1:] if name in _hints(base)))[name]
        if clashes := sorted(RESERVED & annotations.keys()):
            raise TypeError(
                f"{cls.__qualname__} cannot have a setting called {clashes[0]}, because grids, results or the "
                "constructor use that word themselves. Rename it."
            )
        cls.__annotations__ = annotations
        dataclasses.dataclass(kw_only=True)(cls)

    def __setattr__(self, name: str, value: object) -> None:
        if name in vars(self):
            raise AttributeError(f"Settings are read-only. Pass {name} to the method's constructor.")
        super().__setattr__(name, value)


MethodClass = type[Any]  # A subclass of `Method`, which builds on this module.


@functools.cache
def _hints(cls: type) -> dict[str, Any]:
    return typing.get_type_hints(cls, include_extras=True)


def checked(cls: type, name: str, value: object) -> Any:
    """Return `value` in the type that the settings class gives the field `name`, or raise ValueError."""
    hint = _hints(cls)[name]
    try:
        return _convert(value, hint)
    except (_MismatchError, OverflowError):
        raise ValueError(f"{name} must be {_describe(hint)}, not {value!r}.{nearest(value, _choices(hint))}") from None


def nearest(word: object, names: Iterable[str]) -> str:
    """Return a sentence that suggests the name closest to a mistyped word, or nothing."""
    matches = difflib.get_close_matches(word.lower(), list(names), n=1) if isinstance(word, str) else []
    return f" Did you mean {matches[0]!r}?" if matches else ""


class _MismatchError(Exception):
    pass


def _convert(value: Any, hint: Any) -> Any:
    origin, args = typing.get_origin(hint) or hint, typing.get_args(hint)
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)
    if origin is Annotated:
        value = _convert(value, args[0])
        if value is None or all(value in limits for limits in args[1:] if isinstance(limits, Range)):
            return value
    elif origin in (typing.Union, types.UnionType):
        for option in args:
            try:
                return _convert(value, option)
            except _MismatchError:
                continue
    elif origin is Literal:
        for choice in args:
            if value == choice and isinstance(value, bool) == isinstance(choice, bool):
                return choice
    elif origin in (list, tuple):
        if isinstance(value, list | tuple):
            fixed = origin is tuple and args and args[-1] is not ...
            hints = args if fixed else [args[0] if args else Any] * len(value)
            if len(hints) == len(value):
                return origin(map(_convert, value, hints))
    elif origin is dict:
        if isinstance(value, Mapping):
            return {_convert(key, str): _convert(item, args[1] if args else Any) for key, item in value.items()}
    elif origin is Any:
        return _convert(value, bool | int | float | str | list | dict | None)
    elif origin not in _WORDS:
        raise TypeError(f"A setting cannot have the type {hint}. Use what a YAML file can hold, Literal or Path.")
    elif {
        bool: isinstance(value, bool),
        int: is_number and isinstance(value, numbers.Integral),
        float: is_number,
        str: isinstance(value, str),
        Path: isinstance(value, str | Path),
        types.NoneType: value is None,
    }[origin]:
        return None if value is None else origin(value)
    raise _MismatchError


_WORDS = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text",
    Path: "a path",
    types.NoneType: "null",
}


def _describe(hint: Any) -> str:
    origin, args = typing.get_origin(hint) or hint, typing.get_args(hint)
    if origin is Annotated:
        return " ".join([_describe(args[0]), *(f"({limits})" for limits in args[1:] if isinstance(limits, Range))])
    if origin is Literal:
        return " or ".join(map(repr, args))
    if origin in (typing.Union, types.UnionType):
        return " or ".join(map(_describe, args))
    if origin in (list, tuple):
        return f"a list [{', '.join('...' if arg is ... else _describe(arg) for arg in args)}]"
    return "a mapping" if origin is dict else _WORDS.get(origin, "a plain value")


def _choices(hint: Any) -> list[str]:
    return [hint] if isinstance(hint, str) else [choice for arg in typing.get_args(hint) for choice in _choices(arg)]
