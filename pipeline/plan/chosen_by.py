"""How `deyo tune` chose a method's settings. It stands in tuned.yaml as `chosen_by`, and is in no stream's id."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

Criterion = Literal["accuracy", "h_score", "entropy", "information"]
WITH_LABELS = ("accuracy", "h_score")


class Choice(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    criterion: Criterion
    among: int
    settings: dict[str, Any]  # As chosen. The entry may have been edited since.
    edges: dict[str, Literal["lowest", "highest"]] = {}  # The settings that lie at an end of their sweep.
    dataset: str
    parts: list[str]
    severities: list[int] = []
    model: str
    scenario: str

    def saw_labels_of(self, dataset: str, part: str, severity: int | None) -> bool:
        same_part = dataset == self.dataset and part in self.parts and severity in (None, *self.severities)
        return self.criterion in WITH_LABELS and same_part
