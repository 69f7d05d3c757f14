"""The real draws that destroy shape, which the conformance traces replace, and `deyo.plpd`."""

import collections

import pytest
import torch

import deyo
from tests.deyo.support import assert_identical, build, images, network

WAYS = ["patch", "pixel", "occlusion"]


def numbered(count, height, width):
    return torch.arange(height * width).float().view(1, 1, height, width).repeat(count, 3, 1, 1)


def test_tile_orders_are_uniform_and_differ_by_image():
    with deyo.seeded(0):
        orders = deyo.destroy_shape(numbered(4800, 2, 2), patch_grid=2)[:, 0].flatten(1)
        sixteen = deyo.destroy_shape(numbered(64, 4, 4))[:, 0].flatten(1)
    counts = collections.Counter(map(tuple, orders.tolist()))
    assert len(counts) == 24 and sum((count - 200) ** 2 / 200 for count in counts.values()) < 49.7  # χ², p = 0.001.
    assert len(sixteen.unique(dim=0)) == 64


def test_tiles_move_whole_in_an_image_that_is_not_square():
    def tiles(image):
        return sorted(tile.tolist() for row in image.split(2, dim=1) for tile in row.split(3, dim=2))

    original = numbered(1, 8, 12) + torch.tensor([0, 100, 200]).view(3, 1, 1)
    shuffled = deyo.destroy_shape(original)
    assert tiles(shuffled[0]) == tiles(original[0]) and not torch.equal(shuffled, original)


def test_one_pixel_order_serves_every_image_and_channel():
    shuffled = deyo.destroy_shape(numbered(3, 5, 7), "pixel").flatten(2).flatten(0, 1)
    assert len(shuffled.unique(dim=0)) == 1
    assert sorted(shuffled[0].tolist()) == list(range(35)) != shuffled[0].tolist()


def test_occlusion_fills_the_middle_with_each_channels_mean():
    original = images(2, (9, 14))
    expected = original.clone()
    expected[:, :, 2:6, 3:10] = original.mean((2, 3), keepdim=True)
    assert_identical(deyo.destroy_shape(original, "occlusion"), expected)


@pytest.mark.parametrize("how", WAYS)
@pytest.mark.parametrize("size", [(8, 12), (9, 14)])
@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_an_images_draw_ignores_the_filter_and_the_memory_format_is_kept(how, size, memory_format):
    batch, rows = images(5, size), torch.tensor([1, 4])
    with deyo.seeded(0):
        expected = deyo.destroy_shape(batch, how)[rows]
    with deyo.seeded(0):
        actual = deyo.destroy_shape(batch.contiguous(memory_format=memory_format), how, rows=rows)
    torch.testing.assert_close(actual, expected)
    assert actual.is_contiguous(memory_format=memory_format)


def test_a_draw_that_cannot_be_made_is_refused():
    with pytest.raises(ValueError, match="patch_grid must be from 1 to 3"):
        deyo.destroy_shape(images(1, (3, 8)))
    with pytest.raises(ValueError, match="patch, pixel, occlusion"):
        deyo.plpd(network(), images(1), destroy="tiles")


def test_plpd_is_the_drop_of_the_predicted_class_and_leaves_the_model_alone():
    model, batch = network(), images(4)
    actual = deyo.plpd(model, batch, destroy="occlusion")
    assert all(module.training for module in model.modules())
    assert_identical(model.state_dict(), network().state_dict())
    before, predicted = model.eval()(batch).softmax(1).max(1)
    after = model(deyo.destroy_shape(batch, "occlusion")).softmax(1)[range(4), predicted]
    assert_identical(actual, (before - after).detach())


def test_plpd_follows_its_seed_and_is_what_deyo_records():
    batch, method = images(4), build(deyo.DeYO, destroy="occlusion")
    assert_identical(deyo.plpd(method, batch), deyo.plpd(method, batch))
    assert not torch.equal(deyo.plpd(method, batch), deyo.plpd(method, batch, seed=1))
    expected = deyo.plpd(method, batch, destroy="occlusion")
    assert method.position == method.forward_images == 0
    method(batch)
    torch.testing.assert_close(method.records["plpd"], expected)
