"""The notes that say how `deyo tune` chose a row's settings."""

from pathlib import Path
from typing import Any

from pipeline.plan.choice import Choice
from pipeline.plan.stream import Stream
from pipeline.tables.blocks import Block, Row

_CRITERIA = {"accuracy": "accuracy", "entropy": "lowest entropy", "information": "highest information"}


def is_oracle(stream: Stream) -> bool:
    """Whether the stream's settings were chosen by the labels of images that it is scored on."""
    choice = stream.method.chosen_by
    return bool(choice and any(choice.saw_labels_of(stream.dataset, p.name, p.severity) for p in stream.parts))


def explain_choices(block: Block) -> list[str]:
    return [f"{row.label}: {words}" for row in block.rows if (words := how_chosen(row))]


def how_chosen(row: Row) -> str:
    """Empty for a row that was not tuned. Folders that share a row may each have reached its settings another way."""
    streams = [entry.stream for entry in row.entries]
    return " ".join(dict.fromkeys(_sentences(s.method.chosen_by, s) for s in streams if s.method.chosen_by))


def _sentences(choice: Choice, stream: Stream) -> str:
    parts = ", ".join(choice.parts) if len(choice.parts) <= 5 else f"{len(choice.parts)} parts"
    severities = ", ".join(map(str, choice.severities))
    elsewhere = {  # The conditions of the tuning, where they are not this row's.
        f" of {choice.dataset}": choice.dataset != stream.dataset,
        f" at severity {severities}": bool(severities) and set(choice.severities) != {p.severity for p in stream.parts},
        f" with {choice.model}": choice.model != stream.model.label,
        f" in the scenario {choice.scenario}": choice.scenario != stream.scenario.label,
    }
    place = parts + "".join(words for words, differs in elsewhere.items() if differs)
    labels = "" if choice.criterion == "accuracy" else ", without labels"
    text = f"{_pairs(choice.settings)} chosen among {choice.among} by {_CRITERIA[choice.criterion]} on {place}{labels}."
    text += "".join(f" That is the {end} {key} tried." for key, end in choice.edges.items())
    now = {key: stream.method.settings.get(key) for key in choice.settings}
    changed = {key: value for key, value in now.items() if _shown(value) != _shown(choice.settings[key])}
    return f"{text} Changed afterwards to {_pairs(changed)}." if changed else text


def _pairs(settings: dict[str, Any]) -> str:
    return ", ".join(f"{key}={_shown(value)}" for key, value in settings.items())


def _shown(value: Any) -> Any:
    return Path(value).name if isinstance(value, str) and Path(value).is_absolute() else value
