"""The worker of `deyo corrupt`. Images come and go through the pool, so it needs no shared disk."""

import io
from dataclasses import dataclass

from cluster import Link
from pipeline.data.decoding import decode
from pipeline.data.preprocessing import Preprocessing
from pipeline.environment import version
from pipeline.packing.corrupted import Target, generator


@dataclass(frozen=True)
class Batch:
    target: Target
    resizing: Preprocessing
    seed: int
    images: dict[str, bytes]  # By their keys.


def corrupter_version() -> str:
    return f"{version()} with {generator()}"


class Corrupter:
    def __init__(self) -> None:
        self.version = corrupter_version()
        try:
            import cv2

            from pipeline.packing.distorting import distort
        except ImportError as error:
            raise ImportError(
                f"{error}. On Debian and Ubuntu, OpenCV needs: apt install libgl1 libglib2.0-0"
            ) from error
        cv2.setNumThreads(1)  # The pool starts a worker for each core.
        self._distort = distort

    def run(self, batch: Batch, link: Link) -> list[bytes]:
        target, made = batch.target, []
        for key, data in batch.images.items():
            image = batch.resizing.apply(decode(data))
            if target.corruption and target.severity:
                made.append(self._distort(image, target.corruption, target.severity, batch.seed, key))
            else:
                image.save(file := io.BytesIO(), "PNG", compress_level=1, icc_profile=None, transparency=None)
                made.append(file.getvalue())
            link.progress(len(made))
        return made
