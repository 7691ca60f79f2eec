import pytest
import torch
from equations import assert_near

from normvit.engine.muon import orthogonalized
from normvit.ops import muon


@pytest.mark.parametrize("rank", [None, 3, 0])
@pytest.mark.parametrize("shape", [(9, 4), (37, 130), (200, 70), (128, 128), (20, 6, 3, 3), (128, 512)])
def test_a_step_is_the_iteration_in_float64(kernels, shape, rank):
    weight, grad, average = torch.randn(3, *shape)
    if rank is not None:
        grad = (torch.randn(shape[0], rank) @ torch.randn(rank, grad[0].numel())).view(shape)
        average = grad / 2
    wanted_average = average.double().lerp(grad.double(), 0.05)
    direction = orthogonalized(grad.double().lerp(wanted_average, 0.95).flatten(1)[None])[0]
    before = weight.double()
    muon.step([(weight, grad, average)], 0.95, 0.9, 0.5)
    assert_near(average, wanted_average)
    step = (before * 0.9 - weight).flatten(1) / (0.5 * max(direction.shape) ** 0.5)
    # The iteration multiplies the rounding in a direction that the gradient lacks by up to 480.
    assert_near(step, direction, 2e-4 if rank is None else 2e-3)


def test_the_bits_do_not_depend_on_strides():
    dense = list(torch.randn(3, 20, 6, 3, 3))
    channels_last = [x.contiguous(memory_format=torch.channels_last) for x in dense]
    muon.step([dense, channels_last], 0.95, 0.9, 0.5)
    assert all(map(torch.equal, dense, channels_last))
