import functools
import json

import numpy as np
import pytest
import torch
from PIL import Image
from samples import COLOURS, TINY, picture
from scenes import save

import normvit
from normvit.layers.binorm import attend
from normvit.saliency import norm_views
from normvit.saliency.class_attention import class_attention, recovered

SIDE, OBJECT = 64, 20
CORNERS = [(4, 4), (4, 40), (40, 4), (40, 40)]
MODELS = {
    "mvformer": {"model_args": {"depths": [1, 1, 1, 1]}},
    "vibid": {"model": "vibid_nano", "model_args": {"depth": 2}},
    "resnet": {"model": "test_resnet", "model_args": {}, "norm": "mvn", "lr": 0.004},
    "vit": {"model": "test_vit", "model_args": {"depth": 2}, "norm": "mvn", "attention": "binorm"},
}


def one_object(name, top, left, seed=0):
    pixels = np.random.default_rng(seed).integers(90, 140, (SIDE, SIDE, 3), np.uint8)
    pixels[top : top + OBJECT, left : left + OBJECT] = COLOURS[name]
    return pixels


def peaks_on_the_object(heat, top, left):
    row, column = (np.array(np.unravel_index(heat.argmax(), heat.shape)) + 0.5) * SIDE / np.array(heat.shape)
    return top <= row <= top + OBJECT and left <= column <= left + OBJECT


@pytest.fixture(scope="module")
def run_of(tmp_path_factory):
    data, chance = tmp_path_factory.mktemp("objects"), np.random.default_rng(0)
    for name in COLOURS:
        for seed in range(20):
            save(one_object(name, *chance.integers(SIDE - OBJECT, size=2), seed), data / name / f"{seed}.png")

    @functools.cache
    def run(model):
        folder, settings = tmp_path_factory.mktemp(model), {"img_size": SIDE, "epochs": 7, "lr": 0.0005}
        assert normvit.train(data, folder, **TINY | settings | MODELS[model], crop_scale=0.9)["top1"] == 1
        return folder

    return run


@pytest.mark.parametrize("model", MODELS)
def test_the_heat_lies_on_the_object(run_of, tmp_path, model):
    places = [(name, *corner) for name in COLOURS for corner in CORNERS]
    results = normvit.explain(run_of(model), [one_object(*place) for place in places], tmp_path)
    assert [result["label"] for result in results] == [name for name, *_ in places]
    assert sum(peaks_on_the_object(r["heat"], *place[1:]) for r, place in zip(results, places, strict=True)) >= 11


def test_of_two_objects_the_heat_lies_on_the_one_asked_about(run_of, tmp_path):
    pixels = one_object("red", 4, 4)
    pixels[40:60, 40:60] = COLOURS["blue"]
    for label, corner in (("red", (4, 4)), ("blue", (40, 40))):
        (result,) = normvit.explain(run_of("mvformer"), pixels, tmp_path, label=label)
        assert peaks_on_the_object(result["heat"], *corner)


def test_the_picture_is_hot_over_the_object_in_both_runs(cli, run_of, tmp_path):
    save(one_object("green", 40, 4), tmp_path / "image.png")
    words = ("explain", run_of("mvformer"), tmp_path / "image.png", "--compare", run_of("vibid"), "--json")
    sheet = np.asarray(Image.open(json.loads(cli(*words, "--out", tmp_path / "out")[1])["grad_cam"]), int)
    image, *panels = np.split(sheet[20:308], 3, axis=1)
    for colours in (2 * panel - image for panel in panels):
        warmth = colours[..., 0] - colours[..., 2]
        assert warmth[200:250, 40:90].mean() > warmth[20:70, 200:250].mean() + 40


def test_class_attention_is_on_the_object(run_of, tmp_path):
    model = normvit.load(run_of("vibid"))
    on_object, on_ground = [], []
    for top, left in CORNERS:
        maps = class_attention(
            model.model, torch.from_numpy(model.card.preprocessing.stack([one_object("red", top, left)]))
        )
        rows, columns = (slice(-(-start // 8), (start + OBJECT) // 8) for start in (top, left))
        inside = np.zeros((8, 8), bool)
        inside[rows, columns] = True
        on_object.append(maps[..., inside].mean()), on_ground.append(maps[..., ~inside].mean())
    assert maps.shape == (2, 4, 8, 8) and min(on_object) > max(on_ground)
    assert Image.open(normvit.explain(run_of("vibid"), one_object("red", 4, 4), tmp_path)[0]["attention"]).width > 1000


def test_the_recovered_weights_give_the_attentions_output():
    q, k, v = torch.randn(1, 2, 1, 8), torch.randn(1, 2, 30, 8), torch.randn(1, 2, 30, 8)
    torch.testing.assert_close(recovered(q, k, v, "binorm").float() @ v, attend(q, k, v, "binorm"))


def test_the_mix_of_views_is_what_mvn_computes():
    pixels, layer, alphas = one_object("red", 4, 4), normvit.MultiViewNorm(3).eval(), [0.36, 0.62, 0.02]
    layer.bn.running_mean.fill_(0.4), layer.bn.running_var.fill_(0.04)
    for view, alpha in zip(("bn", "ln", "in"), alphas, strict=True):
        getattr(layer, f"alpha_{view}").data.fill_(alpha)
    views = norm_views.normalized_views(pixels, (0.4,) * 3, (0.2,) * 3)
    found = norm_views.mixed(views, *norm_views.mean_alphas(torch.nn.Sequential(layer)).values())[0]
    np.testing.assert_allclose(found, layer(torch.from_numpy(pixels)[None] / 255)[0].detach(), atol=2e-3)


def test_odd_inputs_and_mistakes(cli, refused, trained, tmp_path):
    images = [picture(tmp_path / "a/x.png", size=(900, 2)), picture(tmp_path / "b/x.png", size=(1, 1))]
    (tmp_path / "bad.png").write_bytes(b"no image")
    status, out, err = cli("explain", trained, *images, tmp_path / "bad.png", "--out", tmp_path / "out")
    assert status == 0 and "bad.png" in err and len(list(tmp_path.glob("out/*/x-grad-cam.png"))) == 2
    assert "unreadable" in out
    assert "Did you mean green" in refused("explain", trained, images[0], "--label", "gren")
    assert "--stage" in refused("explain", trained, images[0], "--stage", 9)
    picture(tmp_path / "mine/x-norms.png")
    assert "left alone" in refused("explain", trained, images[0], "--out", tmp_path / "mine")
