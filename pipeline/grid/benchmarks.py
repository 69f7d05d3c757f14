"""Which benchmark a dataset is, whatever it was named. A method's published settings may depend on that."""

from contextlib import suppress
from pathlib import PurePosixPath

from pipeline.data.dataset import Dataset
from pipeline.errors import InputError
from pipeline.packing import imagenet
from pipeline.plan.order import index_of


def benchmark_of(dataset: Dataset) -> str:
    """Such as "imagenet-a" or "cifar100-c". For any other dataset, its name."""
    first = dataset.parts[0]
    if dataset.kind == "cifar-c" and first.severity:
        return f"cifar{len(dataset.classes)}-c"
    if dataset.manifest.resized_beforehand or not all(map(imagenet.WNID.fullmatch, dataset.classes)):
        return dataset.name
    with suppress(InputError):  # A damaged index stops only the streams that need it.
        paths = [PurePosixPath(key) for key in index_of(dataset.location, first).keys.tolist()]
        folders = {path.parent.name for path in paths}
        classes = folders if all(map(str.isdecimal, folders)) else dataset.classes  # ImageNet-V2's are numbers.
        if found := imagenet.recognise(sorted(classes), [path.name for path in paths], [dataset.name]):
            return found
    return dataset.name
