"""Declaring and checking settings, and the paper's defaults."""

import dataclasses
import json
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import pytest
import timm
import torch
import torchvision

import deyo
from deyo.catalogue import BUILT_IN
from deyo.settings import paper_settings
from tests.deyo.support import network


def filled(method, kind="bn", batch_size=64, scenario="label_shift", dataset="imagenet-c", **given):
    cls, model = BUILT_IN.get(method, method), network(kind) if isinstance(kind, str) else kind
    return paper_settings(cls, model, given, batch_size=batch_size, scenario=scenario, dataset=dataset)


@pytest.mark.parametrize(
    ("methods", "kind", "batch_size", "dataset", "lr"),
    [
        ("tent eata sar deyo sentry come", "bn", 64, "imagenet-c", 2.5e-4),
        ("tent deyo", "gn", 32, "imagenet-c", 2.5e-4),
        ("tent deyo", "gn", 16, "imagenet-c", 1.25e-4),
        ("tent eata sentry come", "gn", 1, "imagenet-c", 2.5e-4 / 32),
        ("sar deyo", "gn", 1, "imagenet-c", 2.5e-4 / 16),
        ("tent eata sar deyo sentry come", "vit", 64, "imagenet-c", 1e-3),
        ("tent", "vit", 128, "image-folder", 2e-3),
        ("tent eata sentry come", "vit", 1, "imagenet-c", 1e-3 / 64),
        ("sar deyo", "vit", 1, "imagenet-c", 1e-3 / 32),
        ("tent eata sar deyo sentry come", "bn", 64, "waterbirds", 1.25e-3),
        ("tent deyo", "bn", 64, "colored-mnist", 1.25e-3),
        ("memo roid rdumb", "bn", 1, "waterbirds", 2.5e-4),
        ("roid rdumb", "vit", 64, "imagenet-c", 2.5e-4),
        ("memo", "vit", 64, "waterbirds", 1e-5),
        ("cotta", "vit", 1, "waterbirds", 0.01),
    ],
)
def test_the_learning_rate(methods, kind, batch_size, dataset, lr):
    for method in methods.split():
        assert filled(method, kind, batch_size, dataset=dataset)["lr"] == pytest.approx(lr), method
        assert filled(method, kind, batch_size, dataset=dataset, lr=0.5)["lr"] == 0.5


@pytest.mark.parametrize(
    ("scenario", "dataset", "thresholds"),
    [
        ("mild", "imagenet-c", (0.5, 0.4, 0.3)),
        ("label_shift", "imagenet-c", (0.5, 0.4, 0.2)),
        ("continual", "image-folder", (0.5, 0.4, 0.2)),
        ("biased", "waterbirds", (0.5, 0.4, 0.5)),
        ("mild", "colored-mnist", (1.0, 1.0, 0.5)),
    ],
)
def test_deyos_thresholds_also_hold_for_a_subclass(scenario, dataset, thresholds):
    class Child(deyo.DeYO):
        class Settings(deyo.DeYO.Settings):
            extra: int = 1

    for cls in (deyo.DeYO, Child):
        settings = filled(cls, scenario=scenario, dataset=dataset)
        assert (settings["entropy_threshold"], settings["entropy_pivot"], settings["plpd_threshold"]) == thresholds


def test_the_other_defaults():
    eta = {"layers": "all", "entropy_threshold": 0.4, "similarity_threshold": 0.05}
    expected = {
        "tent": {"layers": "lower"},
        "sentry": {"layers": "lower"},
        "deyo": {"layers": "lower", "destroy": "patch", "patch_grid": 4},
        "eata": eta | {"fisher_weight": 2000, "fisher_samples": 2000},
        "rdumb": eta | {"reset_every": 1000},
        "sar": {"layers": "lower", "entropy_threshold": 0.4, "variant": "deyo", "reset_below": 0.005},
        "memo": {"optimizer": "sgd", "views": 64, "bn_prior": 16},
        "cotta": {"confidence_threshold": 0.1, "views": 32, "teacher_momentum": 0.999, "restore_probability": 0.001},
        "roid": {"layers": "all", "temperature": 1 / 3, "source_momentum": 0.99, "probability_momentum": 0.9},
        "come": {"layers": "all", "prior_mass": None},
    }
    for method, settings in expected.items():
        assert filled(method, dataset="imagenet-c").items() >= settings.items(), method
    assert filled("sar", dataset="colored-mnist")["entropy_threshold"] == 0.4
    assert filled("sar", variant="original")["reset_below"] == 0.2
    assert filled("memo", "vit")["optimizer"] == "adamw"
    assert filled("roid")["window_length"] == 64
    assert filled("lame") == {"affinity": "rbf", "neighbours": 5, "symmetric": False}
    assert filled("source") == filled("bn") == {}


@pytest.mark.parametrize(
    ("create", "lr"),
    [
        (lambda: timm.create_model("vit_tiny_patch16_224"), 1e-3),
        (lambda: timm.create_model("swin_tiny_patch4_window7_224"), 1e-3),
        (torchvision.models.vit_b_32, 1e-3),
        (lambda: timm.create_model("convnext_tiny"), 2.5e-4),
        (lambda: timm.create_model("resnet50_clip"), 2.5e-4),
        (torchvision.models.vgg11_bn, 2.5e-4),
    ],
)
def test_transformers_are_told_from_convolutional_networks(create, lr):
    with torch.device("meta"):
        assert filled("tent", create())["lr"] == lr


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"plpd_treshold": 0.1}, "no setting 'plpd_treshold'. Did you mean 'plpd_threshold'?"),
        ({"lr": True}, r"lr must be a number \(at least 0\), not True"),
        ({"lr": float("nan")}, "not nan"),
        ({"lr": float("inf")}, "not inf"),
        ({"lr": -1}, "not -1"),
        ({"lr": "fast"}, "not 'fast'"),
        ({"lr": None}, "not None"),
        ({"entropy_threshold": 2.76}, "at least 0 and at most 1"),
        ({"patch_grid": 2.5}, "a whole number"),
        ({"patch_grid": 1}, "at least 2"),
        ({"plpd_filter": 0}, "true or false"),
        ({"destroy": "pixels"}, "Did you mean 'pixel'?"),
        ({"layers": "lowr"}, "Did you mean 'lower'?"),
        ({"layers": [1]}, "a list"),
    ],
)
def test_a_bad_setting_is_refused(given, message):
    with pytest.raises(ValueError, match=message):
        deyo.DeYO(network(), **given)
    with pytest.raises(ValueError, match=message):
        filled("deyo", **given)


class Everything(deyo.Tent):
    class Settings(deyo.Tent.Settings):
        layers = "all"
        needed: int
        file: Path | None = None
        pair: tuple[float, str] = (1.0, "a")
        sizes: list[deyo.Count] = dataclasses.field(default_factory=list)
        table: dict[str, float] = dataclasses.field(default_factory=dict)
        choice: Literal[0, 1] = 0
        share: Annotated[float, deyo.Range(0, 1, exclude_low=True)] = deyo.defaults.rule(lambda at: 1 / at.batch_size)


def test_values_get_one_form_so_that_equal_settings_are_stored_alike():
    given = {"lr": 1, "needed": 3, "file": "a.npy", "pair": [2, "b"], "sizes": (1, 2), "table": {"x": 1}}
    stored = filled(Everything, batch_size=4, **given)
    assert json.dumps(stored) == (
        '{"lr": 1.0, "layers": "all", "needed": 3, "file": "a.npy", "pair": [2.0, "b"], "sizes": [1, 2], '
        '"table": {"x": 1.0}, "choice": 0, "share": 0.25, "optimizer": "sgd", "momentum": 0.9, "weight_decay": 0.0, '
        '"steps": 1, "episodic": false}'
    )
    settings = Everything(network(), **stored).settings
    assert (settings.file, settings.pair) == (Path("a.npy"), (2.0, "b"))
    with pytest.raises(AttributeError, match="read-only"):
        settings.lr = 2


@pytest.mark.parametrize("given", [{"pair": [1]}, {"sizes": [0]}, {"choice": True}, {"share": 0}, {"table": {1: 1}}])
def test_a_plug_ins_types_are_checked_in_depth(given):
    with pytest.raises(ValueError, match=f"{next(iter(given))} must be"):
        filled(Everything, needed=1, **given)


def with_setting(hint):
    settings = type("Settings", (deyo.Settings,), {"__annotations__": {"x": hint}})
    return type("Mine", (deyo.Source,), {"Settings": settings})


@pytest.mark.parametrize(
    ("hint", "given", "held"),
    [
        (float | int, 1, 1.0),
        (int | float, 1, 1),
        (Path | str, "a", Path("a")),
        (Literal[False] | int, 0, 0),
        (list[float | None], (1, None), [1.0, None]),
        (deyo.Count, np.int64(2), 2),
        (dict[str, Any], {"a": (1, np.float32(0.5))}, {"a": [1, 0.5]}),
    ],
)
def test_a_value_takes_the_first_type_that_fits(hint, given, held):
    assert repr(with_setting(hint)(network(), x=given).settings.x) == repr(held)


def test_a_set_is_refused_since_its_order_would_change_the_id():
    with pytest.raises(ValueError, match="x must be a list"):
        filled(with_setting(list[str]), x={"a", "b"})
    with pytest.raises(TypeError, match="cannot have the type"):
        filled(with_setting(set[str]), x=["a", "b"])


def test_mistakes_in_declaring_settings_are_refused():
    with pytest.raises(ValueError, match="needs a value for needed"):
        filled(Everything)
    with pytest.raises(TypeError, match=r"margin .* needs a type"):
        type("Settings", (deyo.Settings,), {"margin": 0.5})
    with pytest.raises(TypeError, match="must derive from"):
        type("Mine", (deyo.Tent,), {"Settings": type("Settings", (), {})})
    for name in ("name", "label", "only", "seed", "batch_size"):
        with pytest.raises(TypeError, match=f"cannot have a setting called {name}"):
            type("Settings", (deyo.Settings,), {"__annotations__": {name: int}, name: 1})
