import torch

from normvit.tasks.segmentation.semantic_fpn import pixel_logits


def test_logits_line_up_with_the_pixels_of_an_image_that_is_padded():
    images = torch.randn(1, 3, 40, 50)
    torch.testing.assert_close(pixel_logits(torch.nn.Identity(), images), images)
