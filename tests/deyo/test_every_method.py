"""What holds for every built-in method and every example plug-in, so that a new one is covered for free."""

import inspect
import random
import re
import runpy

import numpy as np
import pytest
import torch
import torchvision

import deyo
from deyo.catalogue import BUILT_IN, FOR_CLIP
from deyo.network import run_as
from deyo.norms import adaptable_norms
from deyo.settings import paper_settings, setting_names
from tests.deyo import support
from tests.deyo.support import (
    CLASS_NAMES,
    CLASSES,
    NEED_A_BATCH,
    assert_identical,
    example,
    images,
    network,
    run,
    stream,
    suited,
    through_safetensors,
    tiny_clip,
)

EXAMPLES = {"sample_filter.py": "MirrorFilter", "input_prompt.py": "InputPrompt", "prototypes.py": "Prototypes"}
METHODS = BUILT_IN | {name: example(file, name) for file, name in EXAMPLES.items()}
SHORT = (3, 2)


@pytest.fixture(params=METHODS)
def cls(request):
    return METHODS[request.param]


def network_of(cls):
    return network(suited(cls))


def build(cls, model=None, **arguments):
    return support.build(cls, network_of(cls) if model is None else model, **arguments)


def smallest_batch_size(cls):
    return 2 if cls in NEED_A_BATCH else 1


def generator_states():
    return (
        torch.get_rng_state().tolist(),
        random.getstate(),
        np.random.get_state()[1].tolist(),
        np.random.get_state()[2],
    )


def test_the_same_seed_gives_the_same_result_and_the_callers_generators_are_left_alone(cls):
    before = generator_states()
    first = run(build(cls, seed=7), stream(SHORT))
    assert generator_states() == before
    torch.rand(1), random.random(), np.random.rand()
    assert_identical(run(build(cls, seed=7), stream(SHORT)), first)


@pytest.mark.parametrize(
    ("lengths", "memory_format"), [((4, 4, 4, 2, 3), torch.channels_last), ((1,) * 5, torch.contiguous_format)]
)
def test_saving_and_loading_after_every_batch_changes_nothing(cls, lengths, memory_format):
    model = network_of(cls).to(memory_format=memory_format)
    batches = [batch.contiguous(memory_format=memory_format) for batch in stream(lengths)]
    size = max(lengths[0], smallest_batch_size(cls))
    whole, pieces = build(cls, model, batch_size=size), build(cls, model, batch_size=size)
    for batch in batches:
        state = through_safetensors(pieces.state_dict())
        pieces = build(cls, model, batch_size=size, prepared=False)
        pieces.load_state_dict(state)
        assert_identical(run(pieces, [batch]), run(whole, [batch]))
    assert_identical(dict(pieces.named_parameters()), dict(whole.named_parameters()))


def test_reset_equals_a_fresh_start_also_after_loading(cls):
    method, loaded = build(cls), build(cls, prepared=False)
    first = run(method, stream(SHORT))
    loaded.load_state_dict(method.state_dict())
    for used in (method, loaded):
        used.reset()
        assert_identical(run(used, stream(SHORT)), first)


def test_a_look_at_the_adapted_model_changes_nothing(cls):
    method = build(cls)
    method(images(4))
    before = method.state_dict()
    method.model(images(3)), deyo.plpd(method, images(3))
    assert_identical(method.state_dict(), before)


def test_only_the_intended_parameters_move_and_never_the_callers(cls):
    model, source = network_of(cls), network_of(cls).state_dict()
    method = build(cls, model)
    run(method, stream(SHORT))
    learning = {name for name, parameter in method.model.named_parameters() if parameter.requires_grad}
    moved = {name for name, value in method.model.state_dict().items() if not torch.equal(value, source[name])}
    if "statistics_momentum" in setting_names(cls):
        moved -= {name for name in source if name.endswith(("running_mean", "running_var"))}
    assert moved == (learning if cls.uses_order else set())
    saved = {name.removeprefix("model.") for name in method.state_dict() if name.startswith("model.")}
    assert {name for name in saved if "._buffers.running_" not in name} == moved
    assert (method.backward_images + method.backward_texts > 0) == bool(method.learning)
    if "layers" in setting_names(cls):
        for name in moved:
            norm = torch.nn.LayerNorm if name.startswith("text.") or suited(cls) == "vit" else torch.nn.BatchNorm2d
            assert isinstance(method.model.get_submodule(name.rpartition(".")[0]), norm)

    assert_identical(model.state_dict(), source)
    assert all(module.training and not module._forward_pre_hooks for module in model.modules())
    assert all(parameter.requires_grad and parameter.grad is None for parameter in model.parameters())


@pytest.mark.parametrize("size", [(32, 32), (35, 50)], ids=["down-to-one-value", "not-square"])
def test_single_images_and_short_batches_work(cls, size):
    method = build(cls)
    for batch in stream((1, 4, 2, 1), size):
        untouched = batch.clone()
        logits = method(batch)
        assert logits.shape == (len(batch), CLASSES) and logits.isfinite().all() and not logits.requires_grad
        assert all(values.shape == (len(batch),) and not values.requires_grad for values in method.records.values())
        assert_identical(batch, untouched)


# TPT keeps BatchNorm's source statistics, and REM's ViT has no BatchNorm, so they have no such batch.
@pytest.mark.parametrize("cls", [cls for cls in METHODS.values() if not issubclass(cls, deyo.TPT | deyo.REM)])
def test_one_value_per_channel_means_no_update(cls):
    method = build(cls, batch_size=4)
    method(images(1, (32, 32)))
    assert_identical([parameter.detach() for parameter in method.learning], method.source_values)
    assert not method.records.get("selected", torch.tensor(False)).any()


def test_every_batch_records_the_same_columns(cls):
    steps = run(build(cls), stream((4, 1, 2), (32, 32)))
    assert len({tuple((name, values.dtype) for name, values in sorted(step[1].items())) for step in steps}) == 1


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_callers_gradient_mode_changes_nothing(cls, mode):
    expected = run(build(cls), stream(SHORT))
    with mode():
        first, second = (batch.clone() for batch in stream(SHORT))
        method = build(cls, network_of(cls))
        method(second)
        method.reset()
        actual = run(method, [first])
        method.load_state_dict(through_safetensors(method.state_dict()))
        actual += run(method, [second])
    assert_identical(actual, expected)


def test_uses_order_is_false_exactly_where_order_and_batch_size_do_not_matter(cls):
    batch, order = images(4), [2, 0, 3, 1]
    together, method = build(cls)(batch), build(cls, batch_size=smallest_batch_size(cls))
    one_by_one = torch.cat([method(batch[[index]]) for index in order])
    assert torch.allclose(one_by_one, together[order], atol=1e-4) == (not cls.uses_order)


@pytest.mark.parametrize("cls", [cls for cls in METHODS.values() if not (cls.uses_order and cls.uses_seed)])
def test_where_streams_share_a_pass_uses_seed_says_whether_the_seed_matters(cls):
    first, second = (torch.cat([step[0] for step in run(build(cls, seed=seed), stream(SHORT))]) for seed in (0, 1))
    assert torch.equal(first, second) == (not cls.uses_seed)


@pytest.mark.parametrize("cls", [cls for cls in METHODS.values() if suited(cls) == "bn"])
def test_it_works_on_a_torchvision_model_in_float64(cls):
    class Narrow(torchvision.models.ResNet):
        def _make_layer(self, block, planes, *args, **kwargs):
            return super()._make_layer(block, 8, *args, **kwargs)

    model = Narrow(torchvision.models.resnet.BasicBlock, [1] * 4)
    model.fc = torch.nn.Linear(8, CLASSES)
    logits = build(cls, model.double())(images(3))
    assert logits.dtype == torch.float64 and logits.isfinite().all()


@pytest.mark.parametrize("cls", FOR_CLIP.values())
def test_on_clip_a_class_subset_is_a_classifier_with_fewer_names(cls):
    clip, kept = tiny_clip().double(), [4, 0, 2]
    wide, narrow = (deyo.ZeroShot(clip, names) for names in (CLASS_NAMES, [CLASS_NAMES[label] for label in kept]))
    with pytest.raises(ValueError, match="their names alone"):
        run_as(wide, kept, "float32")
    torch.testing.assert_close(narrow.head.texts, wide.head.texts[kept])
    logits = (method := build(cls, narrow))(images(2, (64, 64)))
    assert logits.shape == (2, 3) and logits.isfinite().all()
    assert method.backward_texts == (0 if not cls.uses_texts else 3 if cls.uses_order else 2 * 3)


@pytest.mark.parametrize("cls", [cls for name, cls in METHODS.items() if name not in FOR_CLIP])
def test_a_class_subset_is_as_if_the_model_had_no_other_classes(cls):
    wide = network_of(cls).double()
    head = wide.get_classifier()
    head.weight.data, head.bias.data = (torch.cat([3 * p.data + 1, p.data.flip(0)]) for p in (head.weight, head.bias))
    run_as(wide, range(2 * CLASSES - 1, CLASSES - 1, -1), "float32")
    settings = {"restore_probability": 0} if "restore_probability" in setting_names(cls) else {}  # Drawn by size.
    expected = run(build(cls, network_of(cls).double(), **settings), stream(SHORT))
    torch.testing.assert_close(run(build(cls, wide, **settings), stream(SHORT)), expected, equal_nan=True)


def test_it_works_in_bf16(cls):
    model = network_of(cls).eval()
    run_as(model, None, "bf16")
    for logits, *_ in run(build(cls, model), stream(SHORT)):
        assert logits.dtype == torch.float32 and logits.isfinite().all()


def test_logits_that_turn_nan_do_not_crash_it(cls):
    broken = network_of(cls)
    *_, last_norm = adaptable_norms(broken).values()
    last_norm.bias.data.fill_(torch.nan)
    method = build(cls, broken, prepared=cls is not deyo.DPCore)
    if cls is deyo.DPCore:  # It refuses a model that is broken from the start.
        method.load_state_dict(build(cls).state_dict())
    assert all(method(batch).isnan().all() for batch in stream(SHORT))
    method.load_state_dict(method.state_dict())


def test_the_filled_in_settings_are_the_ones_used(cls):
    size = smallest_batch_size(cls)
    filled = paper_settings(cls, network_of(cls), {}, batch_size=size, scenario="mild", dataset="waterbirds")
    assert list(filled) == setting_names(cls)
    assert vars(cls(network_of(cls), batch_size=size, **filled).settings) == filled


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_copy_of_a_built_in_methods_file_is_a_working_plug_in(name, tmp_path):
    built_in, file = BUILT_IN[name], tmp_path / "mine.py"
    source = inspect.getsource(inspect.getmodule(built_in))
    file.write_text(source)
    mine = runpy.run_path(str(file))[built_in.__name__]
    assert_identical(run(build(mine), stream(SHORT)), run(build(built_in), stream(SHORT)))
    situation = {"batch_size": 1, "scenario": "mild", "dataset": "colored-mnist"}
    assert paper_settings(mine, network(), {}, **situation) == paper_settings(built_in, network(), {}, **situation)
    assert "from deyo" not in source and "self._" not in source
    assert set(re.findall(r"\bdeyo\.(\w+)", source)) <= set(deyo.__all__)
