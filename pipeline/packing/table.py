"""The one way from a source's rows to a dataset's contents."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from pipeline.data.manifest import Manifest
from pipeline.data.names import TRAINING, VALIDATION, split_of
from pipeline.packing import imagenet
from pipeline.packing.labels import Choices, Labelling, label_rows
from pipeline.packing.rows import ONLY_PART, Row, number_groups
from pipeline.packing.shards import Sample
from pipeline.packing.splits import settle
from pipeline.packing.staging import Contents

Image = tuple[Row, str, bytes, str]  # Its row, its key, its file's bytes, and where the user finds it.


@dataclass(frozen=True)
class Table:
    kind: str
    name: str  # Unless the user gives one, or it is a benchmark.
    rows: list[Row]
    images: Callable[[Labelling], Iterable[Image]]  # They are read last, in any order.
    source_names: list[str]  # What the sources are called, starting with the first one's own name.
    declared: list[str] = field(default_factory=list)  # All its classes, if the labels are places in such a list.
    by_folder: bool = False  # The labels are names, even if they are written in digits.

    def contents(self, choices: Choices) -> Contents:
        parts, hints = settle(self.rows), [choices.name, self.name, *self.source_names]
        labelling = label_rows(self.rows, choices, hints, self.declared, self.by_folder)
        full_size = imagenet.FULL_SIZES.get(labelling.benchmark) if len(parts) == 1 else None
        name = labelling.benchmark if full_size else self.name
        manifest = Manifest(kind=self.kind, name=name, classes=labelling.classes, class_order=labelling.order)
        if labelling.benchmark:
            manifest = imagenet.manifest(labelling.benchmark, self.kind, name)
        manifest.class_names = labelling.class_names(self.rows, self.declared)
        manifest.validation = sorted(part for part, split in parts.items() if split == VALIDATION)
        if list(parts) == [ONLY_PART]:  # An only source is streamed. Its name counts once others are added.
            manifest.streams_training = split_of(self.source_names[0]) == TRAINING
            manifest.validation = [ONLY_PART] if split_of(self.source_names[0], surely=True) == VALIDATION else []
        manifest.groups, groups = number_groups(self.rows)
        samples = (
            Sample(row.part, key, labelling.labels[row.label], image, origin, group=groups.get(row.group))
            for row, key, image, origin in self.images(labelling)
        )
        return Contents(manifest, samples, len(self.rows), lambda part: full_size)
