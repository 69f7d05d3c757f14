"""transformers' classifiers, as tiny folders and as the hub's real weights."""

import itertools
import json
import shutil
import sys

import pytest
import torch
from huggingface_hub import try_to_load_from_cache
from PIL import Image

import deyo as library
from deyo.catalogue import FOR_ANY_MODEL
from pipeline.packing.kinds import pack
from tests.deyo.support import lively
from tests.pipeline.data import builders
from tests.pipeline.lab import deyo
from tests.pipeline.models.photos import assert_predicts_as, streamed
from tests.pipeline.models.test_feeding import HALF, transform
from tests.shared import missing, shared

pytestmark = pytest.mark.xdist_group("transformers")  # It takes seconds to import.
VIT = {"image_size": 32, "patch_size": 8, "hidden_size": 16, "num_hidden_layers": 4, "num_attention_heads": 2}
VIT |= {"intermediate_size": 16, "initializer_range": 0.2}
RESNET = {"embedding_size": 8, "hidden_sizes": [8] * 4, "depths": [1] * 4, "layer_type": "basic"}
PROCESSORS = {
    "ViT": {"size": 32},
    "ConvNext": {"size": 32, "crop_pct": 0.875, "image_mean": [0.48145466, 0.4578275, 0.40821073]},
    "DeiT": {"size": {"height": 37, "width": 37}, "crop_size": {"height": 32, "width": 32}},
    "Bit": {"size": {"shortest_edge": 35}, "crop_size": {"height": 32, "width": 32}},
    "Levit": {"size": {"shortest_edge": 32}, "crop_size": {"height": 32, "width": 32}},
    "EfficientNet": {"size": {"height": 24, "width": 40}, "include_top": True},
}


def tiny(lab, kind="ResNet", processor="ConvNext", head="ForImageClassification", classes=("a", "b", "c")):
    """A folder that `save_pretrained` wrote: its entry, the network, and the library's own transform."""
    import transformers

    torch.manual_seed(0)
    config = getattr(transformers, f"{kind}Config")(
        **VIT if kind == "ViT" else RESNET, id2label=dict(enumerate(classes))
    )
    (network := getattr(transformers, kind + head)(config)).save_pretrained(lab.path / "My-Model")
    settings = PROCESSORS.get(processor, {"size": {"shortest_edge": 32}, "crop_size": {"height": 32, "width": 32}})
    getattr(transformers, f"{processor}ImageProcessorPil")(**settings).save_pretrained(lab.path / "My-Model")
    return {"library": "transformers", "name": "My-Model"}, network, processing(lab.path / "My-Model")


def processing(name, backend="pil"):
    from transformers import AutoImageProcessor

    processor = AutoImageProcessor.from_pretrained(name, backend=backend)
    return lambda image: processor(image, return_tensors="pt")["pixel_values"][0]


def change(path, **settings):
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))


@pytest.mark.parametrize("processor", PROCESSORS)
def test_a_folder_predicts_as_its_own_processor_and_forward_pass_do(lab, processor):
    photos = builders.image_folder(lab.path / "photos", per_class=1, size=(67, 45)).location
    assert_predicts_as(lab, *tiny(lab, "ViT" if processor == "ViT" else "ResNet", processor), photos)


def test_a_processor_that_does_more_is_refused(lab):
    assert "MobileViTImageProcessor" in lab.refusal(models=[tiny(lab, processor="MobileViT")[0]])  # It swaps colours.


def test_a_folder_is_named_by_its_content_and_the_run_folder_stands_in_for_it(lab):
    entry, network, _ = tiny(lab)
    grid = {"models": [entry], "methods": ["bn"], "limit": 8}
    assert "· my-model ·" in lab.run(**grid).out
    shutil.move(lab.path / "My-Model", lab.path / "moved")
    assert lab.ids(**grid | {"models": [entry | {"name": "moved"}]}) == lab.results()["stream_id"].tolist()
    lab.write("more.yaml", deyo("grids", lab.out).out)
    grown = deyo("run", "more.yaml", "--out", lab.out, "--in-process", "--set", "seeds=[1, 2]")
    assert "1 of 2 streams to run" in grown.err and lab.counts() == {"done": 2}
    network.classifier[1].bias.data += 1
    network.save_pretrained(lab.path / "moved")
    assert lab.ids(**grid | {"models": [entry | {"name": "moved"}]})[0] not in lab.results()["stream_id"].tolist()


def test_a_hub_name_is_pinned_to_its_commit(lab, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(lab.path / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    entry = tiny(lab)[0] | {"name": "Lab/Net-1.5"}
    grid = {"models": [entry], "methods": ["bn"], "limit": 8}
    assert "give its folder" in lab.refusal(**grid)

    def publish(commit):
        repository = lab.write("hub/models--Lab--Net-1.5/refs/main", commit).parents[1]
        shutil.copytree(lab.path / "My-Model", repository / "snapshots" / commit)

    publish(first := "a" * 40)
    assert first in lab.run(**grid).err
    publish(second := "b" * 40)
    said = lab.run(**grid, code=2).err
    assert f"`weights: {first}`" in said and f"`weights: {second}`" in said
    assert "0 of 1 streams to run" in lab.run(**grid | {"models": [entry | {"weights": first}]}).err
    shutil.rmtree(lab.path / "hub")
    assert "1 of 2 streams to run" in lab.run(**grid, seeds=[1, 2]).err


def test_a_checkpoint_has_the_names_that_files_have_and_needs_its_preprocessing_stated(lab):
    entry, network, _ = tiny(lab, "ViT", "ViT")
    entry["checkpoint"] = str(shutil.move(lab.path / "My-Model/model.safetensors", lab.path))
    assert "lacks `input_size`" in lab.refusal(models=[entry])
    assert_predicts_as(lab, entry | {"input_size": 32, **HALF}, network, transform(), domains=["day"])
    wrong = entry | {"input_size": 32, **HALF, "kwargs": {"num_classes": 5}}
    assert "of another shape" in lab.run(models=[wrong], code=2).err


def test_a_folder_without_a_processor_needs_its_preprocessing_stated(lab):
    entry, _, _ = tiny(lab)
    (lab.path / "My-Model/preprocessor_config.json").unlink()
    assert "lacks `input_size`" in lab.refusal(models=[entry])


def test_a_backbone_is_refused_until_it_is_trained(lab):
    entry, _, _ = tiny(lab, head="Model")
    assert "train: {" in lab.run(models=[entry], code=2).err
    entry, _, _ = tiny(lab, classes="abcde")
    lab.run(models=[entry | {"train": {"epochs": 12, "lr": 0.05, "batch_size": 16}}], methods=["source"])
    assert lab.results()["accuracy"].min() > 80


def test_labels_in_another_order_than_the_models_are_refused(lab):
    assert "--classes" in lab.refusal(models=[tiny(lab, classes=["Dog", "C_at", "Fox"])[0]])
    assert lab.ids(models=[tiny(lab, classes=["Cat", "Dog", "Fox"])[0]])


@pytest.mark.parametrize("file", ["config.json", "preprocessor_config.json"])
def test_a_repositorys_own_code_is_never_run(lab, file):
    entry, _, _ = tiny(lab)
    lab.write("My-Model/mine.py", f"open({str(lab.path / 'ran')!r}, 'w')")
    names = ["AutoConfig", "AutoModelForImageClassification", "AutoImageProcessor"]
    change(lab.path / "My-Model" / file, auto_map=dict.fromkeys(names, "mine.Mine"))
    assert "never run" in lab.refusal(models=[entry])
    assert not (lab.path / "ran").exists()


def test_a_kernel_or_a_half_precision_that_the_configuration_names_is_not_taken(lab):
    entry, network, theirs = tiny(lab, "ViT", "ViT")
    change(lab.path / "My-Model/config.json", attn_implementation="someone/kernel", dtype="float16")
    assert_predicts_as(lab, entry, network, theirs, domains=["day"])


def test_without_the_extra_the_install_command_is_named(lab, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    monkeypatch.delitem(sys.modules, "pipeline.models.libraries.transformers", raising=False)
    assert "pip install '.[transformers]'" in lab.refusal(models=[{"library": "transformers", "name": "some/model"}])
    assert lab.ids()


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "unsuited"), [("ViT", ["bn"]), ("ResNet", ["foa", "rem", "dpcore"])])
def test_every_method_runs_or_is_refused_before_launch(lab, kind, unsuited):
    entry = tiny(lab, kind, "ViT")[0]
    for name in unsuited:
        assert f"methods.{name}" in lab.refusal(models=[entry], methods=[name])
    methods = [{"name": name, **lively(cls)} for name, cls in FOR_ANY_MODEL.items() if name not in unsuited]
    lab.run(models=[entry], methods=methods, limit=10)
    assert lab.counts() == {"done": len(methods)}


@pytest.mark.parametrize(("kind", "lr"), [("ViT", 1e-3), ("ResNet", 2.5e-4)])
def test_the_default_learning_rate_follows_the_architecture(lab, kind, lr):
    (stream,) = lab.plan(models=[tiny(lab, kind, "ViT")[0]], methods=["tent"], scenarios=["mild"]).streams
    assert (stream.method.settings["lr"], stream.method.settings["layers"]) == (lr, "lower")


@pytest.fixture(params=["google/vit-base-patch16-224", "microsoft/resnet-50"])
def real(request, lab, monkeypatch):
    """The hub's model, its entry, and real photographs that are cut so as not to be square."""
    from transformers import AutoModelForImageClassification

    if not try_to_load_from_cache(request.param, "model.safetensors"):
        missing(f"needs the weights {request.param}, which `make test-weights` downloads")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    for number, file in enumerate(sorted(shared("data/photos/val").glob("*/*"))[::25]):
        photo = Image.open(file).crop((0, 0, 256, 177 + number) if number % 2 else (0, 0, 190 + number, 256))
        builders.write(lab.path / "photos" / file.parent.name / f"{number}.png", builders.encoded(photo, "PNG"))
    photos = pack("image-folder", [lab.path / "photos"], lab.path / "packed").location
    network = AutoModelForImageClassification.from_pretrained(request.param, use_kernels=False)
    return {"library": "transformers", "name": request.param}, network, photos


def plain_loop(network, batches, name, lr):
    """Tent or DeYO by their definitions, with the shuffled patches that the product draws for seed 1."""
    is_vit = network.config.model_type == "vit"
    norms = [(n, m) for n, m in network.named_modules() if isinstance(m, torch.nn.BatchNorm2d | torch.nn.LayerNorm)]
    top = (".9.", ".10.", ".11.", "vit.layernorm") if is_vit else ("stages.3.",)
    network.requires_grad_(False)
    learning = [p.requires_grad_() for n, m in norms if not any(part in n for part in top) for p in m.parameters()]
    for _, norm in norms:
        norm.train()
    optimizer, position = torch.optim.SGD(learning, lr, momentum=0.9), 0
    for images in batches:
        logits = network(images).logits
        yield logits.detach()
        losses = -(logits.softmax(1) * logits.log_softmax(1)).sum(1)
        if name == "deyo":
            with torch.no_grad(), library.seeded(1, position):
                destroyed = network(library.destroy_shape(images)).logits.softmax(1)
            chosen = logits.argmax(1, keepdim=True)
            plpd = (logits.detach().softmax(1) - destroyed).gather(1, chosen)[:, 0]
            losses = losses * (torch.exp(0.4 * torch.tensor(1000).log() - losses.detach()) + plpd.exp())
        optimizer.zero_grad()
        losses.mean().backward()
        optimizer.step()
        position += len(images)


@pytest.mark.slow
def test_the_hubs_models_predict_and_adapt_as_in_a_plain_loop(lab, real):
    entry, network, photos = real
    lr = 0.02  # At the default, one step would move the logits no more than rounding does.
    every_image = {"entropy_threshold": 1.0, "plpd_threshold": -1.0}
    methods = ["source", {"name": "tent", "lr": lr}, {"name": "deyo", "lr": lr, **every_image}]
    grid = {"methods": methods, "scenarios": [{"name": "mild", "batch_size": 2}]}
    images, (source, *adapted) = streamed(lab, entry, photos, **grid)
    batches = torch.stack([*map(processing(entry["name"]), images)]).split(2)
    with torch.no_grad():
        torch.testing.assert_close(source, network(torch.cat(batches)).logits, atol=1e-3, rtol=0)
    weights = {key: value.clone() for key, value in network.state_dict().items()}
    unadapted = next(plain_loop(network, batches[1:], "tent", lr))
    for name, logits in zip(["tent", "deyo"], adapted, strict=True):
        network.load_state_dict(weights)
        expected = torch.cat(list(itertools.islice(plain_loop(network, batches, name, lr), 2)))
        # The step moves the ResNet's logits by 0.17. Its plain loop in float32 is itself 0.005 off that in float64.
        assert (logits - expected).abs().max() < 0.1 * (unadapted - expected[2:]).abs().max()
