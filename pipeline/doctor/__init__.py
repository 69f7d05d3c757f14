"""`deyo doctor`: is this machine fit to run a grid? It needs no data, no download, and neither Ray nor MLflow."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Verdict:
    """What one check has found."""

    ok: bool
    detail: str
    figures: dict[str, float | bool | str | None] = field(default_factory=dict)
