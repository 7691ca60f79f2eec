import copy

import timm
import torch
from scenes import DENSE

from normvit.tasks.detection.heads.rcnn import MaskRCNN
from normvit_runtime.card import Card


def test_an_rcnn_does_not_depend_on_its_first_image():
    body = timm.create_model("mvformer_nano", num_classes=0, **DENSE["model_args"])
    card = Card(task="detection", architecture="mvformer_nano", classes=["a", "b"], preprocessing={"size": 64})
    fresh = MaskRCNN(card.model_copy(update={"head_width": 16, "anchor_size": 16})).build(body).eval()
    used, image = copy.deepcopy(fresh), torch.randn(3, 64, 64)
    with torch.no_grad():
        used([torch.randn(3, 40, 320)])
        (found,), (wanted,) = used([image]), fresh([image])
    assert len(wanted["masks"])
    torch.testing.assert_close(found, wanted, rtol=0, atol=0)
    assert used.roi_heads.box_roi_pool.scales == used.roi_heads.mask_roi_pool.scales == [1 / 4, 1 / 8, 1 / 16, 1 / 32]
