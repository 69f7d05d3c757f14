"""What a check has found."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Finding:
    ok: bool
    detail: str
    figures: dict[str, float | bool | str | None] = field(default_factory=dict)
