"""OpenCLIP's models in grids, on the tiny CLIP."""

import json
import shutil
import sys

import pytest
import torch
from safetensors.torch import load_file, save_file

import deyo as library
import pipeline
from pipeline.store.folder import RunFolder
from tests.pipeline.data import builders
from tests.pipeline.lab import deyo, predictions
from tests.pipeline.models.photos import assert_predicts_as, streamed
from tests.pipeline.models.tiny_clip import CLIP, FOLDER, copied, zero_shot

pytestmark = pytest.mark.xdist_group("open_clip")  # It takes seconds to import.
NAMES = ["cat", "dog", "fox"]
TPT = {"name": "tpt", "views": 4, "keep": 0.5}


@pytest.fixture
def hub(lab, monkeypatch):
    """OpenCLIP's ViT-B-16 and RN50 with the tiny CLIP's sizes, and its weights in the hub's cache as OpenAI's."""
    import open_clip

    tiny = json.loads((FOLDER / "open_clip_config.json").read_text())["model_cfg"]
    for name in ("ViT-B-16", "RN50"):
        monkeypatch.setitem(open_clip.factory._MODEL_CONFIGS, name, tiny | {"quick_gelu": False})
        monkeypatch.setitem(open_clip.factory._MODEL_CONFIGS, f"{name}-quickgelu", tiny)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(lab.path / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    repository = lab.write("hub/models--timm--vit_base_patch16_clip_224.openai/refs/main", "a" * 40).parents[1]
    shutil.copytree(FOLDER, repository / "snapshots" / ("a" * 40))


def openais_transform():
    import open_clip

    return open_clip.image_transform(64, is_train=False)


@pytest.mark.parametrize("templates", [None, "simple", ["a {} here", "art of the {}."]])
def test_a_folder_predicts_as_open_clip_does(lab, templates):
    photos = builders.image_folder(lab.path / "photos", per_class=1, size=(67, 45)).location
    assert_predicts_as(lab, CLIP | {"templates": templates}, *zero_shot(NAMES, templates), photos)


def test_openais_weights_get_quickgelu_under_every_name(lab, hub):
    names = [{"name": name, "weights": "openai"} for name in ("ViT-B-16", "vit-b/16", "ViT-B-16-quickgelu")]
    names += [{"name": f"{prefix}timm/vit_base_patch16_clip_224.openai"} for prefix in ("", "hf-hub:")]
    entries = [name | {"library": "open_clip", "label": str(number)} for number, name in enumerate(names)]
    assert len(lab.ids(models=["clip-vit-b16", *entries], methods=["source"])) == 1
    assert_predicts_as(lab, entries[0], zero_shot(NAMES)[0], openais_transform(), domains=["day"])
    other = {"library": "open_clip", "name": "ViT-B-16", "weights": "laion2b_s34b_b88k"}
    found = [stream.model.architecture for stream in lab.plan(models=["CLIP-RN50", other]).streams]
    assert found == ["RN50-quickgelu", "ViT-B-16"]


def test_weights_that_cannot_be_had_can_be_named_as_a_checkpoint(lab, hub):
    assert "`checkpoint`" in lab.run(models=["clip-rn50"], code=2).err
    state = {f"module.{name}": value for name, value in load_file(FOLDER / "open_clip_model.safetensors").items()}
    torch.save({"epoch": 3, "state_dict": state}, "mine.pt")
    entry = {"name": "clip-rn50", "checkpoint": "mine.pt"}
    assert_predicts_as(lab, entry, zero_shot(NAMES)[0], openais_transform(), domains=["day"])
    torch.save({name: value for name, value in state.items() if "ln_final" not in name}, "mine.pt")
    assert "does not fit" in lab.run(models=[entry], code=2).err


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ({"name": "ViT-B-16"}, "needs `weights`"),
        ({"name": "ViT-B-16", "weights": "opnai"}, "'openai'"),
        ({"name": "ViT-B-16", "weights": "openai", "kwargs": {"quick_gelu": False}}, "activation"),
        ({"name": "ViT-B-16", "checkpoint": str(FOLDER / "open_clip_model.safetensors")}, "QuickGELU"),
        ({"name": "ViT-B-16-quickgelu", "checkpoint": str(FOLDER / "open_clip_model.safetensors")}, "`input_size`"),
        ({"name": "clip-vit-b16", "weights": "laion2b_s34b_b88k"}, "its own weights"),
        ({"name": "hf-hub:someone/clip"}, "its folder"),
        ({"name": "ViT-B-16-SigLIP", "weights": "webli"}, "text tower"),
        ({"name": "./nothing"}, "open_clip_config.json"),
        (CLIP | {"train": {"epochs": 1}}, "`train`"),
        (CLIP | {"kwargs": {"num_classes": 3}}, "`kwargs`"),
        (CLIP | {"templates": ["a photo of a {c}."]}, "{} for the class"),
        (CLIP | {"templates": "seven"}, "`simple`"),
        ({"library": "timm", "name": "resnet18", "templates": "simple"}, "for a CLIP model"),
    ],
)
def test_an_entry_that_could_be_misread_is_refused(lab, hub, entry, words):
    assert words in lab.refusal(models=[{"library": "open_clip"} | entry])


@pytest.mark.parametrize(
    ("tower", "key"),
    [("text_cfg", "hf_model_name"), ("text_cfg", "hf_tokenizer_name"), ("vision_cfg", "timm_model_name")],
)
def test_a_configuration_that_names_something_on_the_hub_is_refused(lab, tower, key):
    entry, file = copied(lab), lab.path / "my-clip/open_clip_config.json"
    stored = json.loads(file.read_text())
    stored["model_cfg"][tower][key] = "hf-hub:someone/code"
    file.write_text(json.dumps(stored))
    assert key in lab.refusal(models=[entry])


def test_without_the_extra_the_install_command_is_named(lab, monkeypatch):
    monkeypatch.setitem(sys.modules, "open_clip", None)
    monkeypatch.delitem(sys.modules, "pipeline.models.libraries.open_clip", raising=False)
    for entry in ("clip-vit-b16", CLIP):
        assert "pip install '.[clip]'" in lab.refusal(models=[entry])
    assert "needs a CLIP model" in lab.refusal(methods=["tpt"])
    lab.run(limit=8)
    assert not {"text_passes_per_image", "forward_texts", "model_templates"} & set(lab.results())


def test_texts_are_encoded_once_and_the_run_folder_stands_in_for_the_model_and_the_names(lab, monkeypatch):
    calls, encode = [], library.ZeroShot.encode
    monkeypatch.setattr(library.ZeroShot, "encode", lambda self: (calls.append(1), encode(self)))
    names = lab.write("names.txt", "one\ntwo\nsix\n")
    lab.run(models=[copied(lab)], methods=["source", "deyo"], seeds=[1, 2], limit=8, class_names="names.txt")
    shutil.rmtree(lab.path / "my-clip")
    names.unlink()
    lab.write("more.yaml", deyo("grids", lab.out).out)
    grown = deyo("run", "more.yaml", "--out", lab.out, "--in-process", "--set", "seeds=[1, 2, 3]")
    assert "2 of 6 streams to run" in grown.err and lab.counts() == {"done": 6}
    assert calls == [1]


def test_weights_names_and_templates_are_in_the_id_and_paths_are_not(lab):
    entry = copied(lab)
    (first,) = lab.ids(models=[CLIP])
    assert lab.ids(models=[entry | {"templates": "a photo of a {}."}], class_names=NAMES) == [first]
    others = lab.ids(models=[CLIP | {"templates": {"sweep": ["simple", "openai", ["a {}."]]}}])
    others += lab.ids(models=[CLIP], class_names=["cat", "dog", "wolf"])
    weights = load_file(file := lab.path / "my-clip/open_clip_model.safetensors")
    save_file(weights | {"logit_scale": weights["logit_scale"] + 1}, file)
    assert len({first, *others, *lab.ids(models=[entry])}) == 6


def test_tables_name_the_templates_that_each_row_used(lab):
    models = [CLIP | {"label": "one"}, CLIP | {"label": "seven", "templates": "simple"}]
    lab.run(models=models, methods=["source", TPT], limit=2)
    one, seven = (
        deyo("table", lab.out, "--only", f"model={name}", "--format", "markdown") for name in ("one", "seven")
    )
    assert one.out.count("a photo of a") == 1 and "| tpt |" in " ".join(one.out.split())
    assert "source (simple templates)" in seven.out and 'tpt (template "a photo of a' in seven.out
    assert r"a photo of a \{\}." in deyo("table", lab.out, "--format", "latex").out
    assert "simple templates" in deyo("table", lab.out, "--format", "csv").out
    assert set(lab.results().model_templates) == {"simple", '["a photo of a {}."]'}


def test_text_passes_are_a_cost_of_their_own(lab):
    from pipeline.tracking.records import stream_record

    lab.run(models=[CLIP], methods=["source", TPT, "batclip"], limit=8, scenarios=[{"name": "mild", "batch_size": 4}])
    costs = lab.results().set_index("method")
    assert costs.passes_per_image.to_dict() == {"source": 1, "tpt": 4, "batclip": 2}
    assert costs.text_passes_per_image.to_dict() == {"source": 0, "tpt": 2 * 3, "batclip": 2 * 3 / 4}
    assert costs.loc["tpt", ["forward_texts", "backward_texts"]].tolist() == [8 * 3, 8 * 3]
    assert not costs.never_selected.any()
    assert "6.00" in deyo("table", lab.out, "--metric", "text_passes_per_image").out
    assert deyo("report", lab.out).code == 0 and "Text passes per image" in (lab.out / "report.html").read_text()
    stream = (folder := RunFolder(lab.out)).plan.streams[1]
    assert ("text_passes_per_image", 6, 0) in stream_record(stream, folder.result(stream)).points


def test_views_are_cut_from_the_original_image_in_shared_passes_streams_and_probes(lab, monkeypatch):
    photos = builders.image_folder(lab.path / "photos", per_class=1, size=(150, 70)).location
    probe = builders.image_folder(lab.path / "probe", per_class=1, size=(90, 130), seed=1).location
    seen, forward = set(), library.Method.forward

    def watched(self, images, originals=None):
        seen.add((type(self).__name__, originals and tuple(originals[0].shape)))
        return forward(self, images, originals)

    monkeypatch.setattr(library.Method, "forward", watched)
    methods = [{"name": "mta", "views": 8}, {"name": "tda", "views": 10}, "source"]
    images, (mta, *_) = streamed(lab, CLIP, photos, methods=methods, probe_dataset=probe)
    shapes = [(3, 70, 150), (3, 130, 90)]
    assert seen == {("Source", None), *((name, shape) for name in ("MTA", "TDA") for shape in shapes)}
    with pipeline.open_stream(lab.out, "method=mta") as stream:
        ((crops, _, originals),) = stream.batches
        assert [own.permute(1, 2, 0).numpy().tobytes() for own in originals] == [image.tobytes() for image in images]
        torch.testing.assert_close(stream.method(crops, originals), mta, atol=1e-3, rtol=0)
        assert (stream.method(crops) - mta).abs().max() > 0.01


@pytest.mark.slow
def test_every_other_method_runs_on_the_image_tower_or_is_refused_before_launch(lab):
    from deyo.catalogue import FOR_ANY_MODEL
    from tests.deyo.support import lively

    unsuited = ["bn", "foa", "dpcore"]
    for name in unsuited:
        assert f"methods.{name}" in lab.refusal(models=[CLIP], methods=[name])
    methods = [{"name": name, **lively(cls)} for name, cls in FOR_ANY_MODEL.items() if name not in unsuited]
    assert "Warning" not in lab.run(models=[CLIP], methods=methods, limit=10).err
    assert len(predictions(lab.out)) == len(methods) and not lab.results().text_passes_per_image.any()
