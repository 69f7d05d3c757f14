"""The bundled grids of other papers' protocols, run from end to end on small stand-ins."""

import pytest

from pipeline.data.corruptions import CORRUPTIONS
from pipeline.grid.reading import read_grid
from pipeline.store.folder import RunFolder
from tests.pipeline.data import builders
from tests.pipeline.lab import deyo, toy_model
from tests.pipeline.tables.reading import means

pytestmark = pytest.mark.slow


def run(name, dataset, out, *settings):
    """The folder of a run of all the grid's methods, on one seed and with cheap settings."""
    methods = {entry["name"] for entry in read_grid(name)["methods"]}
    cheap = {"eata": "fisher_samples=4", "cotta": "views=2"}
    settings += ("seeds=1", "threads_per_worker=1", *(f"methods.{m}.{cheap[m]}" for m in methods & cheap.keys()))
    flags = [word for setting in settings for word in ("--set", setting)]
    ended = deyo("run", name, "--dataset", dataset, "--out", out, "--in-process", "--tracking-uri", "none", *flags)
    assert ended.code == 0, ended.err
    assert {stream.method.name for stream in RunFolder(out).plan.streams} == methods
    return RunFolder(out)


@pytest.fixture(scope="module")
def imagenet_c(tmp_path_factory):
    path = tmp_path_factory.mktemp("imagenet-c")
    dataset = builders.imagenet_c(path / "c", corruptions=CORRUPTIONS, severities=range(1, 6), per_class=1)
    clean = builders.image_folder(path / "val", classes=builders.WNIDS)
    model = toy_model(path / "toy.safetensors", num_classes=1000)
    return dataset.location, f"clean_dataset={clean.location}", f"models={model}"


@pytest.mark.parametrize(
    ("name", "visits", "passes", "first", "columns"),
    [
        ("ptta", 15, 15, "motion_blur", 16),
        ("gradual", 135, 135, "gaussian_noise", 16 + 16),
        ("recurring", 20, 300, "motion_blur", 16 + 21),
    ],
)
def test_the_imagenet_c_grids(tmp_path, imagenet_c, name, visits, passes, first, columns):
    dataset, *settings = imagenet_c
    folder = run(name, dataset, tmp_path, *settings, "subset=null")
    for stream in folder.plan.streams:
        rows = folder.predictions(stream).to_pandas()
        assert (len(rows), rows.visit.max(), rows.corruption[0]) == (3 * passes, visits, first)
        assert set(rows.corruption) == set(CORRUPTIONS)
    cells = means(folder)
    assert len(cells) == columns * len(folder.plan.streams)
    assert None not in cells.values()
