import copy

import pytest
import torch
from torch import nn

from pipeline.worker.speed import speed_up


class Flattening(nn.Module):
    def __init__(self, flatten):
        super().__init__()
        self.convolution, self.head, self.flatten = nn.Conv2d(3, 4, 3), nn.Linear(4 * 6 * 6, 5), flatten

    def forward(self, images):
        self.maps = self.convolution(images)
        return self.head(self.flatten(self.maps, (len(images), -1)))


@pytest.mark.parametrize(
    ("flatten", "rows", "memory_format"),
    [
        (torch.Tensor.reshape, 2, torch.channels_last),
        (torch.Tensor.reshape, 1, torch.contiguous_format),
        (torch.Tensor.view, 2, torch.contiguous_format),
    ],
)
def test_batches_run_in_channels_last_where_the_network_can_take_it(flatten, rows, memory_format):
    torch.manual_seed(0)
    plain, images = Flattening(flatten).requires_grad_(False), torch.randn(rows, 3, 8, 8)
    speed_up(fast := copy.deepcopy(plain), 8)
    methods_copy = copy.deepcopy(fast)

    torch.testing.assert_close(methods_copy(images), plain(images))
    assert methods_copy.maps.is_contiguous(memory_format=memory_format)
    assert all(parameter.is_contiguous() for parameter in methods_copy.parameters())  # So a method can `view` them.
