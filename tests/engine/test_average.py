import torch
from timm.utils import ModelEmaV3
from torch import nn

from normvit.engine.average import MovingAverage


def test_it_gives_the_bits_of_timms_average():
    model = nn.Sequential(nn.Linear(3, 4, bias=False), nn.BatchNorm1d(4))
    ours, theirs = MovingAverage(model, 0.9), ModelEmaV3(model, 0.9)
    for _ in range(3):
        model(torch.randn(5, 3))
        model[0].weight.data += 1
        # Some layers replace a buffer instead of changing it in place.
        model[1].running_var = model[1].running_var * 2
        ours.update()
        theirs.update(model)
    torch.testing.assert_close(ours.module.state_dict(), theirs.module.state_dict(), atol=0, rtol=0)
    assert not torch.equal(ours.module[0].weight, model[0].weight)
