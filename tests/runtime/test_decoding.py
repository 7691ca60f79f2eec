"""The runtime's NumPy decoding, against the PyTorch operations that it stands in for."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torchvision.ops import batched_nms

from normvit_runtime.tasks.detection.overlap import nms
from normvit_runtime.tasks.segmentation import winners


@pytest.mark.parametrize("size", [(9, 7), (50, 31), (4, 3), (1, 20)])
def test_each_pixels_class_is_that_of_torchs_enlarged_logits(monkeypatch, size):
    monkeypatch.setattr(winners, "_MOST_VALUES", 700)
    logits = torch.randn(1, 5, 7, 9)
    wanted = F.interpolate(logits, size[::-1], mode="bilinear")[0].argmax(0)
    np.testing.assert_array_equal(winners.winners(logits[0].movedim(0, -1).numpy(), size), wanted)


def test_nms_is_torchvisions():
    corners = torch.rand(200, 2) * 40
    boxes = torch.cat([corners, corners + 5 + torch.rand(200, 2) * 20], 1)
    scores, labels = torch.rand(200), torch.randint(3, [200])
    wanted = batched_nms(boxes, scores, labels, 0.5).tolist()
    assert len(wanted) < 190 and nms(boxes.numpy(), scores.numpy(), labels.numpy(), 0.5) == wanted
