"""What tables say of a stream with outliers or a time limit."""

from collections.abc import Container, Iterator
from typing import Any

from pipeline.digests import fingerprint
from pipeline.notices import Notice
from pipeline.plan.scenarios import Scenario
from pipeline.plan.stream import Stream
from pipeline.scoring.forgetting import PROBE_METRICS
from pipeline.scoring.metrics import Metric
from pipeline.tables.labels import bracketed, listed

SPEED = "stream_speed"


def outlier_settings(stream: Stream) -> dict[str, Any]:
    """Those that the stream's `setup` lacks, since they change no prediction."""
    if not (outliers := stream.scenario.outliers):
        return {}
    return {"scenario.outliers.dataset": outliers.dataset, "scenario.outliers.score": outliers.score}


def outlier_digests(stream: Stream) -> dict[str, str]:
    """Digests of the outliers as the model gets them: by their own part's name, and by that of the part they join."""
    fed = stream.outlier_preprocessing and stream.outlier_preprocessing.identifying
    pairs = zip(stream.parts, stream.outlier_parts, strict=False)
    return {name: fingerprint([pool.digest, fed]) for part, pool in pairs for name in (f"of {pool}", f"in {part}")}


def in_heading(scenario: Scenario, but: Container[str]) -> Iterator[str]:
    """`but` has the settings that the scenario's label or the columns state."""
    if outliers := scenario.outliers:
        words = {
            "dataset": outliers.dataset,
            "share": f"share {outliers.share}",
            "mix": f"{outliers.mix} mix",
            "score": f"{outliers.score} score",
        }
        yield "outliers" + bracketed(text for key, text in words.items() if f"outliers.{key}" not in but)
    if scenario.stream_speed and SPEED not in but:
        yield f"stream speed {scenario.stream_speed:g}"


def explain_protocols(streams: list[Stream], metrics: list[Metric]) -> Iterator[Notice]:
    """The streams are those of one block."""
    if streams[0].scenario.outliers:
        if any(m.uses_labels and not m.needs_outliers and m.name not in PROBE_METRICS for m in metrics):
            yield Notice(
                "known_images", "table", "Accuracy, and any figure that needs a label, counts known images alone."
            )
        if any(metric.needs_outliers for metric in metrics) and any(len(stream.parts) > 1 for stream in streams):
            text = "A figure for several corruptions is the mean of their own figures."
            yield Notice("mean_of_corruptions", "table", text)
    yield from explain_clock(streams)


def explain_clock(streams: list[Stream]) -> Iterator[Notice]:
    if streams[0].scenario.stream_speed:
        costs = listed((f"{stream.scenario.backward_cost:g}" for stream in streams), separator=" or ")
        text = f"Time is counted in passes, a backward one as {costs} forward ones. Work outside the network is free."
        yield Notice("time_limit", "table", text)
