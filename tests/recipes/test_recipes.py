import json

import pytest
from samples import TINY_MVFORMER, TINY_VIBID, last_state
from scenes import DENSE
from timm.data import rand_augment_transform

import normvit
from normvit.engine.optimizer import learning_rate
from normvit.recipes.papers import RECIPES
from normvit.recipes.request import gather
from normvit.recipes.settings import validated


def holds(name, **wanted):
    assert validated(gather(name, None, {}).values).model_dump(include=set(wanted)) == pytest.approx(wanted)


@pytest.mark.parametrize(("size", "drop_path"), [("xt", 0.2), ("t", 0.2), ("s", 0.3), ("b", 0.4)])
def test_mvformer_table_10(size, drop_path):
    name = f"mvformer_{size}"
    holds(name, model=name, img_size=224, epochs=300, batch_size=4096, optimizer="adamw", lr=4e-3, warmup_epochs=20)
    holds(name, weight_decay=0.05, rand_augment="rand-m9-mstd0.5-inc1", cutmix=1.0, mixup=0.8, label_smoothing=0.1)
    holds(name, random_erasing=0.25, drop_path=drop_path, ema_decay=None, clip_grad=None)
    holds(f"{name}_384", model=name, img_size=384, epochs=30, ema_decay=0.9999)


@pytest.mark.parametrize(
    ("size", "lr", "drop_path", "magnitude"),
    [("u", 4e-4, 0.0, 7), ("t", 4e-4, 0.05, 7), ("s", 4e-4, 0.1, 7), ("m", 3.2e-4, 0.15, 9), ("b", 3.2e-4, 0.25, 12)],
)
def test_vibid_table_1(size, lr, drop_path, magnitude):
    name = f"vibid_{size}"
    shared = {"model": name, "clip_grad": 0.5, "drop_path": drop_path, "label_smoothing": 0.1, "cutmix": 1.0}
    holds(name, lr=lr, warmup_lr=1e-6, batch_size=4096, optimizer="adamw", warmup_epochs=5, epochs=400, **shared)
    holds(name, weight_decay=0.05)
    for side, batch in ((384, 1024), (512, 512), (768, 256)):
        holds(f"{name}_{side}", img_size=side, batch_size=batch, optimizer="sgd", lr=0.01, epochs=10, **shared)
        holds(f"{name}_{side}", weight_decay=0, warmup_epochs=0)
    augment = rand_augment_transform(RECIPES[name]["rand_augment"], {})
    assert augment.num_layers == 2
    assert all(min(op.magnitude, op.magnitude_max or 10) == magnitude for op in augment.ops)


@pytest.mark.parametrize(("name", "arguments"), [("mvformer_xt", TINY_MVFORMER), ("vibid_b", TINY_VIBID)])
def test_real_steps_of_a_recipe_and_of_its_fine_tuning(colours, tmp_path, name, arguments):
    small = {"epochs": 2, "micro_batch_size": 5}
    normvit.train(colours, tmp_path / "a", recipe=name, img_size=32, model_args=arguments, **small)
    normvit.train(colours, tmp_path / "b", recipe=f"{name}_384", img_size=48, init=tmp_path / "a", **small)
    for run in "ab":
        record = last_state(tmp_path / run)["record"]
        assert (record["step"], record["skipped_steps"]) == (2, 0)


def test_flags_beat_the_file_and_the_file_beats_the_recipe(cli, colours, tmp_path):
    config = tmp_path / "settings.toml"
    config.write_bytes(
        b'\xef\xbb\xbfrecipe = "vibid_u"\r\nepochs = 80\r\nlr = 0.5\r\nclip-grad = "none"\r\nimg_size = 32\r\n'
    )
    status, out, _ = cli("train", colours, "--out", tmp_path / "run", "--config", config, "--lr", 0.25, "--dry-run")
    wanted = {"model": "vibid_u", "epochs": 80, "lr": 0.25, "clip_grad": None, "batch_size": 4096, "warmup_epochs": 1}
    assert status == 0 and json.loads(out).items() >= wanted.items()
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [("epocs = 3", "Did you mean epochs"), ("epochs = ", "not valid TOML"), ('recipe = "vibid_x"', "no recipe")],
)
def test_a_bad_file_is_named(refused, colours, tmp_path, text, message):
    (tmp_path / "bad.toml").write_text(text)
    assert message in refused("train", colours, "--dry-run", "--config", tmp_path / "bad.toml")


@pytest.mark.parametrize(("size", "drop_path"), [("t", 0.3), ("s", 0.4)])
def test_mvformer_dense_recipes(size, drop_path):
    for head, lr in (("mask_rcnn", 2e-4), ("retinanet", 1e-4)):
        for schedule, epochs, drops in (("1x", 12, (8, 11)), ("3x", 36, (27, 33))):
            name = f"mvformer_{size}_{head}_{schedule}"
            holds(name, epochs=epochs, lr=lr, drop_path=drop_path, img_size=1333, short_side=800, scale_jitter=1)
            settings = validated(RECIPES[name])
            rates = [learning_rate(settings, 1000 * epoch + step, 1000) for epoch in drops for step in (-1, 0)]
            assert rates == pytest.approx([lr, lr / 10, lr / 10, lr / 100])
    holds(f"mvformer_{size}_semantic_fpn_40k", steps=40_000, batch_size=32, lr=3e-4, crop_size=512, optimizer="adamw")


def test_a_run_by_steps_ends_inside_an_epoch(dense_data, tmp_path):
    small = {"model": "mvformer_nano", "model_args": DENSE["model_args"], "short_side": 48, "crop_size": 32}
    data, recipe = dense_data["semantic-fpn"], "mvformer_t_semantic_fpn_40k"
    normvit.train(data, tmp_path, recipe=recipe, steps=3, batch_size=4, **small)
    assert [row["step"] for row in last_state(tmp_path)["record"]["history"]] == [2, 3]
