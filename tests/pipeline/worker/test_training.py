from tests.pipeline.lab import KWARGS, deyo, interrupt_after_epoch

MODEL = {"name": "resnet18", "kwargs": KWARGS | {"drop_rate": 0.1}, "input_size": 32, "crop_pct": 1.0}
RECIPE = {"pretrained": False, "epochs": 12, "lr": 0.05, "batch_size": 16}
GRID = {"models": [MODEL | {"train": RECIPE}], "methods": ["source", "bn"], "seeds": [1, 2]}


def weights(out):
    (path,) = (out / "weights").glob("*.safetensors")
    return path


def test_a_recipe_trains_once_for_all_streams_and_learns(lab):
    assert lab.run(**GRID).err.count("epoch 1,") == 1
    results = lab.results()
    assert results["weights_digest"].nunique() == 1
    assert results["accuracy"].min() > 80
    assert "epoch" not in lab.run(**GRID | {"seeds": [3]}).err

    trained = MODEL | {"checkpoint": str(weights(lab.out))}
    lab.run(**GRID | {"models": [trained]})
    assert lab.results()["accuracy"].tolist() == results["accuracy"].tolist()


def test_an_interrupted_training_resumes_to_the_same_weights(lab, monkeypatch):
    lab.run(**GRID, out=lab.path / "quiet")
    interrupt_after_epoch(2, monkeypatch)
    lab.run(**GRID, code=130)
    assert lab.counts() == {"pending": 4}
    resumed = deyo("resume", lab.out, "--in-process")
    assert (resumed.code, "epoch 2," in resumed.err, "epoch 12," in resumed.err) == (0, False, True)
    assert weights(lab.out).read_bytes() == weights(lab.path / "quiet").read_bytes()


def test_a_training_that_diverges_fails_its_streams_with_the_cause(lab):
    said = lab.run(**GRID | {"models": [MODEL | {"train": RECIPE | {"lr": 1e30}}]}, code=1).err
    assert "could not be trained" in said
    assert lab.counts() == {"failed": 4}
