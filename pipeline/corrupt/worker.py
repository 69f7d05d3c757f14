"""The worker of `deyo corrupt`. Images come and go through the pool, so it needs no shared disk."""

import io
from dataclasses import dataclass

from PIL import Image

from cluster import Link
from pipeline.corrupt.request import Target, generator
from pipeline.corrupt.strengths import strengths_for
from pipeline.data.decoding import decode
from pipeline.data.preprocessing import Preprocessing
from pipeline.environment import version


@dataclass(frozen=True)
class Batch:
    target: Target
    resizing: Preprocessing
    seed: int
    images: dict[str, bytes]  # By their keys.


def worker_version() -> str:
    return f"{version()} with {generator()}"


class Worker:
    def __init__(self) -> None:
        self.version = worker_version()
        try:
            import cv2

            from pipeline.corrupt.corruptions import corrupt_image
        except ImportError as error:
            raise ImportError(
                f"{error}. On Debian and Ubuntu, OpenCV needs: apt install libgl1 libglib2.0-0"
            ) from error
        cv2.setNumThreads(1)  # The pool starts a worker for each core.
        self._corrupt = corrupt_image

    def run(self, batch: Batch, link: Link) -> list[bytes]:
        target, made = batch.target, []
        for key, data in batch.images.items():
            image = batch.resizing.apply(decode(data))
            if target.corruption and target.severity:
                image = self._corrupt(image, target.corruption, target.severity, batch.seed, key)
            made.append(_encoded(image, strengths_for(image.width).jpeg_quality if target.corruption else None))
            link.progress(len(made))
        return made


def _encoded(image: Image.Image, jpeg_quality: int | None) -> bytes:
    file = io.BytesIO()
    if jpeg_quality:
        image.save(file, "JPEG", quality=jpeg_quality, optimize=True)
    else:
        image.save(file, "PNG", compress_level=1, icc_profile=None, transparency=None)
    return file.getvalue()
