"""The libraries that users open our models with."""

import pytest
import timm
import torch
from PIL import Image
from samples import TINY, class_folders

import normvit


def test_transformers_opens_the_best_model(trained, colours):
    transformers = pytest.importorskip("transformers")
    path = colours / "val/green/0.png"
    model = transformers.AutoModelForImageClassification.from_pretrained(trained / "best")
    processor = transformers.AutoImageProcessor.from_pretrained(trained / "best")
    scores = model(**processor(Image.open(path), return_tensors="pt")).logits.softmax(1)[0]
    (ours,) = normvit.load(trained).predict(path)
    assert model.config.id2label[int(scores.argmax())] == ours["label"] == "green"
    assert scores.max().item() == pytest.approx(ours["score"], abs=1e-3)


def test_segmentation_models_pytorch_trains_a_step():
    smp = pytest.importorskip("segmentation_models_pytorch")
    model = smp.FPN("tu-mvformer_t", encoder_weights=None, classes=3)
    optimizer, alpha = torch.optim.SGD(model.parameters(), 1), model.encoder.model.stages_0.blocks[0].norm1.alpha_in
    torch.nn.functional.cross_entropy(model(torch.randn(2, 3, 64, 96)), torch.randint(3, (2, 64, 96))).backward()
    optimizer.step()
    assert alpha.isfinite().all() and (alpha != 1).any()


def test_timm_refuses_a_retrofitted_model_instead_of_loading_half_of_it(colours, tmp_path):
    normvit.train(colours, tmp_path, **TINY | {"model": "test_resnet", "model_args": {}, "norm": "mvn", "epochs": 1})
    with pytest.raises(RuntimeError, match="open_with_normvit"):
        timm.create_model(f"local-dir:{tmp_path / 'best'}", pretrained=True)


def test_the_model_card_has_the_data_the_recipe_and_the_score(tmp_path):
    data = class_folders(tmp_path / "my photos", 5, ["red", "<b>|[x](y)"])
    result = normvit.train(data, tmp_path / "run", **TINY, lr=0.00123)
    card = (tmp_path / "run/best/README.md").read_text()
    assert "my photos: 8 training images, and 2 for validation" in card
    assert f"| top1 | {result['top1']:.4f} |" in card and "| lr | 0.00123 |" in card
    assert not any(text in card for text in ("<b>", "[x]", str(tmp_path)))
