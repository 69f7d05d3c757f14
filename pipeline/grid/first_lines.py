"""What a run says of each model before it starts, and the notices that follow its results into tables."""

from collections.abc import Iterator, Sequence

from pipeline.data.preprocessing import Preprocessing, Size
from pipeline.errors import several
from pipeline.grid.class_names import ClassNames
from pipeline.grid.image_sizes import described, image_sizes
from pipeline.grid.preprocessing import Feeding
from pipeline.notices import Notice
from pipeline.plan.stream import Model, templates_in_words


def feeding_lines(feeding: Feeding, fed: Preprocessing) -> Iterator[str]:
    dataset = feeding.dataset
    yield f"images: {described(feeding.sizes)}, {_treatment(fed, feeding.sizes)}"
    if dataset.manifest.resized_beforehand:
        for source, parts in feeding.clean:
            sizes = image_sizes(source, parts)
            yield f"{source.name}: {described(sizes)}, {_treatment(feeding.of_clean_images(source, parts), sizes)}"
    for source, parts in feeding.outliers:
        sizes, theirs = image_sizes(source, parts), feeding.of_outliers(source, parts) or fed
        yield f"outliers: {source.name} ({several(parts, 3)}), {described(sizes)}, {_treatment(theirs, sizes)}"
    mean, std = (", ".join(f"{value:g}" for value in values) for values in (fed.mean, fed.std))
    yield f"normalisation: mean {mean}; std {std}"
    first, last = dataset.classes[0], dataset.classes[-1]
    yield f"classes: 0 is {first!r}, {len(dataset.classes) - 1} is {last!r}, following {dataset.class_order}"


def text_lines(model: Model, classes: ClassNames) -> Iterator[str]:
    assert model.templates
    first, last = classes.names[0], classes.names[-1]
    yield f"texts: the names {first!r} to {last!r}, from {classes.source}; {templates_in_words(model.templates)}"


def size_notices(feeding: Feeding, fed: Preprocessing) -> Iterator[Notice]:
    """A table that is headed by a benchmark's name says so if these are not that benchmark's images."""
    benchmark = feeding.dataset.manifest.preprocessing.image_size
    if benchmark and (odd := [size for size in feeding.sizes if size not in (fed.shape[::-1], (benchmark, benchmark))]):
        text = f"images of {described(odd)}, where the benchmark's have {benchmark} px"
        yield Notice("other_image_size", "model", text)


def _treatment(fed: Preprocessing, sizes: Sequence[Size]) -> str:
    final, resized = (described([shape[::-1]]) for shape in (fed.shape, fed.resized_shape))
    if fed.crop_pct == 1 and set(sizes) == {fed.shape[::-1]}:
        return "fed as they are"
    keeps_shape = all(width * fed.shape[0] == height * fed.shape[1] for width, height in sizes)
    if keeps_shape or fed.resize == "both":
        words = f"{'resized' if keeps_shape else 'squashed'} to {resized}"
        return words if fed.crop_pct == 1 else f"{words} and cropped to the centre {final}"
    if fed.resize == "longer":
        return f"resized to fit within {resized}, and padded or cropped to {final}"
    return f"resized to cover {resized} and cropped to the centre {final}"
