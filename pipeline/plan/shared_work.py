"""Sharing work between streams.

Where an image's result does not depend on the order, as with `source` and MEMO, one computation passes over a part's
images once, and every stream of that part indexes into it. That needs a network that looks at each image alone,
and a scenario with neither outliers nor a time limit.
"""

import io

import numpy as np

from pipeline.data.manifest import Part
from pipeline.digests import file_name
from pipeline.plan.order import StreamImages
from pipeline.plan.scenarios import Indices, Replay
from pipeline.plan.stream import Clean, Method, Model, Stream


def cost_of(model: Model, method: Method, samples: int, stream_speed: float | None = None) -> float:
    # With a time limit, the steps take no longer than the stream itself, and each missed image takes one pass.
    passes = min(method.passes, 1 / stream_speed + 1) if stream_speed else method.passes
    return float(samples * max(model.activations, 1) * passes)


class Computations(dict[str, Stream]):
    def __init__(self, location: str, inputs: dict[str, bytes]) -> None:
        self.location, self.inputs = location, inputs
        self._probed_part: Part | None = None

    def planned(self, stream: Stream) -> Stream:
        """The stream, pointing at its computations if it can have any."""
        if not stream.can_share_work:
            probing = cost_of(stream.model, stream.method, stream.probed_images)
            return stream.model_copy(update={"cost": stream.cost + probing}) if probing else stream
        images = StreamImages.of(stream, self.location, self.inputs.__getitem__)
        needed = images.kept
        if stream.limit is not None or stream.scenario.files:  # Then it may see only a few of the images.
            order = images.order(stream.seed, stream.limit)
            part_of = images.part_of(order)
            needed = [np.unique(order[part_of == part]) - start for part, start in enumerate(images.starts)]
        names = [self._add(stream, part, rows) for part, rows in zip(stream.parts, needed, strict=True) if len(rows)]
        if stream.probe:  # One probe serves all parts and visits. A computation of a single image carries it.
            self._probed_part = self._probed_part or stream.parts[0]
            names.append(self._add(stream, self._probed_part, np.zeros(1, np.int64), stream.probe))
        return stream.model_copy(update={"computations": tuple(dict.fromkeys(names)), "cost": 0.0})

    def _add(self, stream: Stream, part: Part, rows: Indices, probe: Clean | None = None) -> str:
        np.save(file := io.BytesIO(), rows.astype("<i4"))
        # A method that draws at random works on one image at a time, and should be able to stop after each.
        batch_size = 1 if stream.method.uses_seed else 64
        self.inputs[order := file_name(file.getvalue(), ".npy")] = file.getvalue()
        computation = stream.model_copy(
            update={
                "scenario": Replay(label="each image once", batch_size=batch_size, order=order),
                "corruption": part.name,
                "severity": part.severity,
                "seed": stream.seed if stream.method.uses_seed else 0,
                "parts": (part,),
                "subset": None,
                "limit": None,
                "probe": probe,
                "samples": len(rows),
                "cost": cost_of(stream.model, stream.method, len(rows) + (probe.samples if probe else 0)),
            }
        ).identified()
        computation = computation.model_copy(update={"id": f"shared-{computation.id}"})  # Never a stream's own id.
        return self.setdefault(computation.id, computation).id
