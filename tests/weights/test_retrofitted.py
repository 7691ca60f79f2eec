import pytest
import timm
import torch
import torchvision
from timm.models._hub import save_for_hf

import normvit


def moved(model):
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.05 * torch.randn_like(parameter)
    return model.eval()


@pytest.mark.parametrize(
    ("name", "norm", "attention", "safe"),
    [("test_resnet", "mvn", None, True), ("test_vit", None, "binorm", False), ("test_vit", "mvn", "binorm", True)],
)
def test_save_for_hf_and_back(tmp_path, name, norm, attention, safe):
    model, x = (
        moved(normvit.retrofit(timm.create_model(name, num_classes=3), norm, attention)),
        torch.randn(1, 3, 160, 160),
    )
    save_for_hf(model, tmp_path, safe_serialization=safe)
    torch.testing.assert_close(normvit.load_retrofitted(tmp_path)(x), model(x), rtol=0, atol=0)
    with pytest.raises(RuntimeError, match="load_retrofitted" if attention else "key"):
        timm.create_model(f"local-dir:{tmp_path}", pretrained=True)


def test_a_state_dict_of_any_model(tmp_path):
    build, x = torchvision.models.shufflenet_v2_x0_5, torch.randn(1, 3, 64, 64)
    model = moved(normvit.retrofit(build(), example=x))
    torch.save(model.state_dict(), file := tmp_path / "model.pth")
    torch.testing.assert_close(normvit.load_retrofitted(file, build(), example=x)(x), model(x), rtol=0, atol=0)
    with pytest.raises(normvit.NormvitError, match="original model"):
        normvit.load_retrofitted(file)
