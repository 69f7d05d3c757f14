"""A run folder's two experiments, and how they present themselves in MLflow's UI.

Left alone, it opens an experiment on its pages for language models, and its list of runs shows no metric.
"""

import json
from dataclasses import dataclass


@dataclass(frozen=True)
class View:
    suffix: str  # Of the experiment's name.
    about: str
    params: tuple[str, ...]
    metrics: tuple[str, ...]

    def tags(self, experiment_id: str) -> dict[str, str]:
        """A saved choice of columns, and a description that links to it."""
        columns = [f"params.`{name}`" for name in self.params] + [f"metrics.`{name}`" for name in self.metrics]
        state = json.dumps({"selectedColumns": columns})
        return {
            "mlflow.note.content": f"**[Open the results]({page(experiment_id)})**. {self.about}",
            "mlflow.sharedViewState.results": state,
            "mlflow.experimentKind": "custom_model_development",
        }


def page(experiment_id: str) -> str:
    """The part of a link that opens the experiment's runs, with the saved columns."""
    return f"#/experiments/{experiment_id}/runs?viewStateShareKey=results&workflowType=machine_learning"


_AXES = ("model", "method", "scenario", "corruption", "severity")
_OF_PROTOCOLS = ("auroc", "h_score", "strict_accuracy", "missed_percent")  # The UI leaves out those that no run has.
STREAMS = View(
    "",
    "A run for each stream. Means over seeds and the tables are in the experiment whose name ends in `-summary`.",
    (*_AXES, "seed"),
    ("accuracy", "selected_percent", *_OF_PROTOCOLS),
)
SUMMARY = View(
    "-summary",
    "Mean and standard deviation over seeds, and a run with the tables and the report.",
    _AXES,
    ("accuracy_mean", "accuracy_std", "seeds", *(f"{name}_mean" for name in _OF_PROTOCOLS)),
)
