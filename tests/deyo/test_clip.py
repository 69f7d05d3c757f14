"""The zero-shot classifier, the present methods on it, and the API of methods for CLIP."""

import copy
import subprocess
import sys

import pytest
import torch
from torch.nn.functional import normalize

import deyo
from deyo.catalogue import BUILT_IN, FOR_ANY_MODEL, FOR_CLIP
from deyo.network import run_as
from deyo.settings import paper_settings
from deyo.settings_in_ids import added_settings
from tests.deyo.support import CLASS_NAMES, assert_identical, build, clean_batches, images, network, run, tiny_clip
from tests.shared import ROOT

SIZE = (64, 64)
TEXT = {"width": 8, "heads": 2, "layers": 2}
VIT = {"image_size": 64, "patch_size": 32, "width": 16, "head_width": 8, "layers": 4}
RESNET = {"image_size": 64, "layers": (1, 1, 1, 1), "width": 4, "head_width": 16}


@pytest.fixture(autouse=True)
def open_clip():
    return pytest.importorskip("open_clip")


def classifier(open_clip, vision, text=TEXT):
    with deyo.seeded(0):
        return deyo.ZeroShot(open_clip.CLIP(8, vision, text), CLASS_NAMES).eval()


def learning(method):
    return {name.rpartition(".")[0] for name, value in method.model.named_parameters() if value.requires_grad}


@pytest.mark.parametrize("names", [CLASS_NAMES, ["alone"], ["a", "a b", "a b c", "b!"], ["same", "same"]])
@pytest.mark.parametrize("templates", [["{}"], ["a {} or no {}, {x}", "art of the {}."]])
@pytest.mark.parametrize("kind", ["CLIP", "CustomTextCLIP"])
@torch.no_grad()
def test_it_equals_open_clips_own_passes(open_clip, kind, names, templates):
    extras = {"proj_bias": True, "ls_init_value": 0.5} if kind == "CustomTextCLIP" else {}
    clip, batch = getattr(open_clip, kind)(8, VIT, TEXT | extras).double(), images(2, SIZE).double()
    texts = [open_clip.tokenize([t.replace("{}", name.replace("_", " ")) for name in names]) for t in templates]
    vectors = normalize(sum(clip.encode_text(tokens, normalize=True) for tokens in texts))
    expected = clip.logit_scale.exp() * clip.encode_image(batch, normalize=True) @ vectors.T
    torch.testing.assert_close(deyo.ZeroShot(clip, names, templates)(batch), expected, atol=1e-10, rtol=0)


def test_classes_of_one_name_tie_exactly():
    model = deyo.ZeroShot(tiny_clip(), ["sea lion", *CLASS_NAMES[:3], "Sea_Lion"])
    for method in (deyo.Source(model), build(deyo.TPT, model), build(deyo.MTA, model), build(deyo.BATCLIP, model)):
        logits = method(images(2, SIZE))
        assert torch.equal(logits[:, 0], logits[:, 4])


def test_class_texts_travel_in_the_state_dict(open_clip):
    model, empty = classifier(open_clip, VIT), deyo.ZeroShot(open_clip.CLIP(8, VIT, TEXT), CLASS_NAMES, encode=False)
    assert empty(images(1, SIZE)).isnan().all()
    empty.load_state_dict(model.state_dict())
    assert_identical(empty(images(2, SIZE)), model(images(2, SIZE)))


@pytest.mark.parametrize(
    ("names", "templates", "words"),
    [
        ("cat", "{}", "a list"),
        ([], "{}", "a list"),
        (["cat", " _"], "{}", "Class 1"),
        (["cat", 7], "{}", "Class 1"),
        (["cat"], "a photo of a {c}.", "in place of the class name"),
        (["cat"], [], "at least one"),
        (["cat " * 76], "{}", "77 tokens"),
    ],
)
def test_bad_names_and_templates_are_refused(names, templates, words):
    with pytest.raises(ValueError, match=words):
        deyo.ZeroShot(tiny_clip(), names, templates)


@pytest.mark.parametrize("text", [{"no_causal_mask": True}, {"pool_type": "last"}, {"vocab_size": 99}])
def test_a_text_tower_that_cannot_be_cut_is_refused(open_clip, text):
    with pytest.raises(ValueError, match="text tower"):
        classifier(open_clip, VIT, TEXT | text)


@pytest.mark.parametrize("vision", [VIT, RESNET], ids=["vit", "resnet"])
def test_every_present_method_runs_on_the_image_tower_or_says_why_not(open_clip, vision):
    model = classifier(open_clip, vision)
    refusals = dict.fromkeys(["foa", "dpcore"], "CLIP projects")
    refusals |= {"bn": "no BatchNorm"} if vision is VIT else {"rem": "needs a ViT"}
    for name, cls in FOR_ANY_MODEL.items():
        if name in refusals:
            with pytest.raises(ValueError, match=refusals[name]):
                build(cls, model)
            continue
        method = build(cls, model, prepared=False)
        method.prepare(clean_batches(SIZE))
        logits = method(images(4, SIZE))
        assert logits.shape == (4, 5) and logits.isfinite().all() and method.forward_images >= 4, name
        assert all(key.startswith("visual.") for key, _ in method.model.named_parameters()), name
        assert_identical(method.model.head.state_dict(), model.head.state_dict())
        assert method.forward_texts == 0


def test_the_features_have_unit_length_and_the_head_is_the_scaled_texts(open_clip):
    class Looks(deyo.Source):
        def setup(self):
            self.head = deyo.Head(self)

        def step(self, images):
            logits, features = self.logits_and_features(images)
            torch.testing.assert_close(features, normalize(self.model.forward_features(images)))
            torch.testing.assert_close(features @ self.head.weight.T, logits)
            return self.head(features)

    model = classifier(open_clip, VIT)
    torch.testing.assert_close(Looks(model)(images(2, SIZE)), model(images(2, SIZE)))


def test_layers_by_tower(open_clip):
    vit, resnet = classifier(open_clip, VIT), classifier(open_clip, RESNET)
    image = learning(deyo.Tent(vit, layers="all"))
    assert len(image) == 10 and image - learning(deyo.Tent(vit)) == {
        f"visual.transformer.resblocks.3.ln_{n}" for n in "12"
    }
    upper = learning(deyo.Tent(resnet, layers="all")) - learning(deyo.Tent(resnet))
    assert {name.split(".")[1] for name in upper} == {"layer4"}
    text = learning(deyo.BATCLIP(vit, layers=["text"]))
    assert len(text) == 5 and learning(deyo.BATCLIP(vit)) == image | text
    assert learning(deyo.BATCLIP(vit, layers=["visual"])) == image
    assert learning(deyo.BATCLIP(vit, layers="lower")) == learning(deyo.Tent(vit))
    with pytest.raises(ValueError, match="matches no"):
        deyo.Tent(vit, layers=["text"])


def defaults(name, model, dataset_name=""):
    at = {"batch_size": 64, "scenario": "mild", "dataset": "image-folder", "dataset_name": dataset_name}
    return paper_settings(BUILT_IN[name], model, {}, **at)


@pytest.mark.parametrize("vision", [VIT, RESNET], ids=["vit", "resnet"])
def test_the_present_methods_rate_is_that_of_convolutional_networks(open_clip, vision):
    model = classifier(open_clip, vision)
    assert {defaults(name, model)["lr"] for name in ("tent", "eata", "sar", "deyo", "roid", "cmf")} == {2.5e-4}


@pytest.mark.parametrize(
    ("name", "dataset", "changes"),
    [
        ("tpt", "imagenet-a", {}),
        ("tpt", "Oxford_Pets", {"augmix": True}),
        ("ctpt", "imagenet-v2", {"augmix": True, "dispersion_weight": 20}),
        ("ctpt", "dtd", {"augmix": True}),
        ("zero", "dtd", {}),
        ("mta", "imagenet-r", {}),
        ("tda", "imagenet-val", {}),
        ("tda", "imagenet-a", {"views": 64, "augmix": True}),
        ("tda", "imagenet-sketch", {"views": 64, "augmix": True, "positive_weight": 2.363, "positive_sharpness": 7.45}),
        ("tda", "Food-101", {"positive_weight": 1, "positive_sharpness": 1}),
        ("batclip", "cifar10-c", {"lr": 1e-3}),
        ("batclip", "cifar100-c", {"optimizer": "adam"}),
    ],
)
def test_a_datasets_published_settings_are_the_defaults_on_it_and_always_in_the_id(name, dataset, changes):
    model = network("clip")
    assert defaults(name, model, dataset) == defaults(name, model) | changes
    assert changes.keys().isdisjoint(added_settings(BUILT_IN[name]))


@pytest.mark.parametrize(
    ("cls", "settings", "words"),
    [
        (deyo.TPT, {"views": 9, "keep": 0.1}, "keeps none"),
        (deyo.ZERO, {"views": 3, "keep": 0.3}, "keeps none"),
        (deyo.TPT, {"prompt": "a photo of a {}."}, "words before"),
        (deyo.TPT, {"prompt": " "}, "words before"),
        (deyo.MTA, {"views": 4}, "at least 5"),
        (deyo.TDA, {"views": 9}, "at least 10"),
        (deyo.BATCLIP, {}, "one template"),
    ],
)
def test_settings_without_a_meaning_are_refused(cls, settings, words):
    with pytest.raises(ValueError, match=words):
        cls(deyo.ZeroShot(tiny_clip(), CLASS_NAMES, ["a {}", "the {}"]), **settings)


@pytest.mark.parametrize(
    ("cls", "settings", "counts"),
    [
        (deyo.TPT, {}, (30, 0, 15, 15)),
        (deyo.CTPT, {"steps": 3}, (30, 0, 45, 45)),
        (deyo.ZERO, {}, (30, 0, 0, 0)),
        (deyo.TDA, {"views": 1}, (3, 0, 0, 0)),
        (deyo.BATCLIP, {}, (3, 3, 5, 5)),
        (deyo.BATCLIP, {"layers": ["text"]}, (3, 0, 5, 5)),
        (deyo.BATCLIP, {"layers": ["visual"]}, (3, 3, 5, 0)),
    ],
)
def test_texts_are_counted_apart_from_images(cls, settings, counts):
    method = build(cls, network("clip"), **settings)
    method(images(3))
    assert (method.forward_images, method.backward_images, method.forward_texts, method.backward_texts) == counts


class Seeing(deyo.MultiView):
    def predict(self, views):
        self.seen = self.to_pixels(views)
        self.record(brightness=views[0].mean())
        return self.model(views).mean(0)


@pytest.mark.parametrize("augmix", [False, True])
def test_views_are_cut_from_the_original(augmix):
    method, batch = build(Seeing, network("clip"), views=40, augmix=augmix), images(1)
    original = torch.zeros(3, 60, 200, dtype=torch.uint8)
    original[0, :, :50] = original[2, :, -50:] = 255  # Both lie outside the central square.
    method(batch, [original])
    assert method.uses_originals and torch.equal(method.seen[0], method.to_pixels(batch[0]))
    red, green, blue = method.seen[1:].flatten(2).amax(2).T
    assert (red > 200).any() and (blue > 200).any() and not green.any()


def test_without_originals_the_batch_stands_for_them_and_each_image_has_its_own_records():
    method, batch = build(Seeing, network("clip")), images(3)
    assert_identical(method(batch), method(batch, method.to_pixels(batch)))
    torch.testing.assert_close(method.records["brightness"], batch.mean((1, 2, 3)))
    for originals, words in ((batch, "uint8"), (method.to_pixels(batch)[:2], "2 originals")):
        with pytest.raises(ValueError, match=words):
            method(batch, originals)
    assert [name for name, cls in FOR_CLIP.items() if not cls(network("clip")).uses_originals] == ["tda", "batclip"]


def test_a_blank_image_gets_mtas_zero_shot_prediction_and_a_tie_with_all_views_kept_stays():
    model, blank = deyo.ZeroShot(tiny_clip().double(), CLASS_NAMES), torch.ones(1, 3, 64, 64)
    torch.testing.assert_close(build(deyo.MTA, model)(blank), deyo.Source(model)(blank))
    votes = build(deyo.ZERO, network("clip"), views=2, keep=1.0)(images(12))
    assert (votes.sum(1) == 2).all()


def test_the_kept_first_pass_gives_a_fresh_ones_values_and_gradients_and_follows_the_tower():
    texts = deyo.ClassTexts(network("clip").requires_grad_(False), "a_photo of")
    runs = []
    texts.tower.ln_final.register_forward_hook(lambda *_: runs.append(1))

    def outcome(vectors):
        return vectors.detach(), torch.autograd.grad(vectors.sin().sum(), texts.context)

    for _ in range(2):
        texts.tower.text_projection.add_(0.1)
        expected = outcome(texts())
        runs.clear()
        for _ in range(3):
            texts.context.data.add_(1)
            assert_identical(outcome(texts.restart()), expected)
        assert len(runs) == 1
    assert_identical(copy.deepcopy(texts)(texts.start), expected[0])
    with pytest.raises(ValueError, match="shape"):
        texts(texts.start[:2])


def test_a_method_that_forgets_to_keep_the_text_tower_is_told():
    class Forgetful(deyo.TPT):
        uses_texts = False

    with pytest.raises(ValueError, match="uses_texts"):
        Forgetful(network("clip"))


def test_in_bf16_the_cosines_keep_their_digits():
    model = deyo.ZeroShot(tiny_clip(), CLASS_NAMES)
    run_as(model, None, "bf16")
    logits, features = model(batch := images(4, SIZE)), model.forward_features(batch)
    torch.testing.assert_close(logits, model.logits(normalize(features)))


@pytest.mark.slow
def test_a_compiled_classifier_gives_the_same(open_clip, monkeypatch):
    torch.compiler.reset()
    monkeypatch.setattr("deyo.network._compiled", lambda forward: torch.compile(forward, backend="aot_eager"))
    results = []
    for compile in (False, True):
        run_as(model := classifier(open_clip, VIT | {"layers": 2}).double(), None, "float32", compile)
        results.append([run(build(cls, model), [images(2, SIZE)] * 2) for cls in (deyo.Tent, deyo.TPT)])
    torch.testing.assert_close(*results)


@pytest.mark.slow
def test_the_library_does_not_import_open_clip():
    code = "import sys, deyo.catalogue; assert 'open_clip' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)
