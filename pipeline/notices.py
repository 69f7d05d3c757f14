"""What a reader must know about a result, beyond its figure."""

from dataclasses import dataclass
from typing import Literal

Scope = Literal["dataset", "scenario", "probe", "model", "stream", "table", "run"]


@dataclass(frozen=True)
class Notice:
    """Programs go by the code and the scope. The text is for people, and may be reworded."""

    code: str
    scope: Scope
    text: str
    label: str | None = None  # Of the only scenario that it holds for.

    def __str__(self) -> str:
        return self.text

    @property
    def warning(self) -> str:
        """As a line of its own."""
        return f"Warning about the probe: {self.text}." if self.scope == "probe" else f"Warning: {self.text}"


class NoticeWarning(UserWarning):
    """How a notice reaches a Python program."""

    def __init__(self, notice: Notice) -> None:
        super().__init__(notice)
        self.notice = notice
