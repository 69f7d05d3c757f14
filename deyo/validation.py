"""The types that a setting may have. pydantic checks a value, and gives it the one form that ids are made from."""

import dataclasses
import difflib
import functools
import math
import numbers
import types
import typing
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, Union

import pydantic
from pydantic import AfterValidator, BeforeValidator, Strict, WrapValidator


@dataclasses.dataclass(frozen=True)
class Range:
    """The numbers that a setting allows, ends included, as in `Annotated[float, Range(0, 1)]`."""

    low: float = -math.inf
    high: float = math.inf
    exclude_low: bool = False

    def __str__(self) -> str:
        low = f"{'above' if self.exclude_low else 'at least'} {self.low:g}" if self.low > -math.inf else ""
        high = f"at most {self.high:g}" if self.high < math.inf else ""
        return " and ".join(filter(None, (low, high)))

    def check(self, value: float | None) -> float | None:
        if value is not None and (not self.low <= value <= self.high or (self.exclude_low and value == self.low)):
            raise ValueError(f"{value} is not {self}.")
        return value


Count = Annotated[int, Range(1)]
Fraction = Annotated[float, Range(0, 1)]
NonNegative = Annotated[float, Range(0)]
Positive = Annotated[float, Range(0, exclude_low=True)]


def checked(cls: type, name: str, value: object) -> Any:
    """Return `value` in the type that the settings class gives the field `name`, or raise ValueError."""
    adapter, words = _field(cls, name)
    try:
        return adapter.validate_python(value)
    except pydantic.ValidationError:
        suggestion = nearest(value, _choices(hints(cls)[name]))
        raise ValueError(f"{name} must be {words}, not {value!r}.{suggestion}") from None


def nearest(word: object, names: Iterable[str]) -> str:
    """Return a sentence that suggests the name closest to a mistyped word, or nothing."""
    matches = difflib.get_close_matches(word.lower(), list(names), n=1) if isinstance(word, str) else []
    return f" Did you mean {matches[0]!r}?" if matches else ""


@functools.cache
def hints(cls: type) -> dict[str, Any]:
    return typing.get_type_hints(cls, include_extras=True)


@functools.cache
def _field(cls: type, name: str) -> tuple[pydantic.TypeAdapter[Any], str]:
    strict, words = _translate(hints(cls)[name])
    return pydantic.TypeAdapter(strict), words


def _translate(hint: Any) -> tuple[Any, str]:
    """A setting's type as pydantic is to check it, and in words."""
    origin, args = typing.get_origin(hint) or hint, typing.get_args(hint)
    if origin is Annotated:
        (inner, words), ranges = _translate(args[0]), [limits for limits in args[1:] if isinstance(limits, Range)]
        for limits in ranges:
            inner, words = Annotated[inner, AfterValidator(limits.check)], f"{words} ({limits})"
        return inner, words
    if origin is Literal:
        return Annotated[hint, WrapValidator(_true_is_not_one)], " or ".join(map(repr, args))
    if origin is dict:
        return dict[pydantic.StrictStr, _translate(args[1] if args else Any)[0]], "a mapping"  # type: ignore[misc]
    parts = [(..., "...") if arg is ... else _translate(arg) for arg in args]
    inners, names = tuple(inner for inner, _ in parts), [words for _, words in parts]
    if origin in (Union, types.UnionType):
        return Annotated[Union[inners], pydantic.Field(union_mode="left_to_right")], " or ".join(names)  # noqa: UP007
    if origin in (list, tuple):
        items = inners or ((_ANY,) if origin is list else (_ANY, ...))
        either = BeforeValidator(lambda value: origin(value) if isinstance(value, list | tuple) else value)
        return Annotated[origin[items], Strict(), either], f"a list [{', '.join(names)}]"
    if origin not in _SCALARS:
        raise TypeError(f"A setting cannot have the type {hint}. Use what a YAML file can hold, Literal or Path.")
    return _SCALARS[origin]


def _true_is_not_one(value: object, choose: Callable[[object], object]) -> object:
    if isinstance(choice := choose(value), bool) != isinstance(value, bool):
        raise ValueError(f"{value} is not {choice}.")
    return choice


def _python_int(value: object) -> object:
    return int(value) if isinstance(value, numbers.Integral) and not isinstance(value, bool) else value


def _choices(hint: Any) -> list[str]:
    return [hint] if isinstance(hint, str) else [choice for arg in typing.get_args(hint) for choice in _choices(arg)]


_ANY: Any = Annotated[Any, AfterValidator(lambda value: _YAML_VALUE.validate_python(value))]
_SCALARS: dict[Any, tuple[Any, str]] = {
    bool: (pydantic.StrictBool, "true or false"),
    int: (Annotated[pydantic.StrictInt, BeforeValidator(_python_int)], "a whole number"),
    float: (Annotated[pydantic.FiniteFloat, Strict()], "a number"),
    str: (pydantic.StrictStr, "text"),
    Path: (Path, "a path"),
    types.NoneType: (Annotated[None, "null"], "null"),  # pydantic would take a bare None out of its union.
    Any: (_ANY, "a plain value"),
}
_YAML_VALUE: pydantic.TypeAdapter[Any] = pydantic.TypeAdapter(
    _translate(bool | int | float | str | list | dict | None)[0]
)
