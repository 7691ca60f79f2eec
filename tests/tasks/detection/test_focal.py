import pytest
import torch

from normvit.tasks.detection.heads.light.focal import quality_focal_loss, summed_focal_loss


@pytest.mark.parametrize("count", [0, 4])
def test_the_summed_loss_and_its_gradient_equal_the_equation(count):
    logits = (6 * torch.randn(2, 9, 3, dtype=torch.float64)).requires_grad_()
    places = tuple(torch.tensor([[0, 0, 1, 1], [2, 8, 2, 5], [0, 2, 1, 1]])[:, :count])
    targets = torch.rand(count, dtype=torch.float64)
    wanted = quality_focal_loss(logits, torch.zeros_like(logits).index_put_(places, targets)).sum()
    found = summed_focal_loss(logits, places, targets)
    torch.testing.assert_close(found, wanted)
    torch.testing.assert_close(*(torch.autograd.grad(loss / 3, logits) for loss in (found, wanted)))
