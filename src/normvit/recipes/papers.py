"""The papers' recipes by name. docs/recipes.md says which values are ours."""

from typing import Any

from normvit_runtime.errors import NormvitError, suggestion

Recipe = dict[str, Any]

_IMAGENET: Recipe = {
    "img_size": 224,
    "batch_size": 4096,
    "optimizer": "adamw",
    "weight_decay": 0.05,
    "warmup_lr": 1e-6,
    "min_lr": 1e-6,
    "crop_scale": 0.08,
    "hflip": 0.5,
    "label_smoothing": 0.1,
    "cutmix": 1.0,
    "layer_decay": None,
    "ema_decay": None,
    "resize": "crop",
    "balance": None,
}


def _mvformer(size: str, drop_path: float) -> dict[str, Recipe]:
    """Return an MVFormer's ImageNet recipes: from scratch, and fine-tuned at 384 px."""
    scratch = _IMAGENET | {
        "model": f"mvformer_{size}",
        "epochs": 300,
        "lr": 4e-3,
        "warmup_epochs": 20,
        "clip_grad": None,
        "rand_augment": "rand-m9-mstd0.5-inc1",
        "mixup": 0.8,
        "random_erasing": 0.25,
        "drop_path": drop_path,
        "crop_pct": 1.0,
    }
    finetune = {"img_size": 384, "epochs": 30, "ema_decay": 0.9999, "batch_size": 1024, "lr": 5e-5, "warmup_epochs": 0}
    return {f"mvformer_{size}": scratch, f"mvformer_{size}_384": scratch | finetune | {"mixup": 0.0, "cutmix": 0.0}}


def _vibid(size: str, base_lr: float, drop_path: float, magnitude: int) -> dict[str, Recipe]:
    """Return a ViBid's ImageNet recipes: from scratch, and fine-tuned at three larger sizes."""
    # timm caps magnitudes at 10 unless told otherwise.
    cap = f"-mmax{magnitude}" if magnitude > 10 else ""
    scratch = _IMAGENET | {
        "model": f"vibid_{size}",
        "epochs": 400,
        "lr": base_lr * 4096 / 512,
        "warmup_epochs": 5,
        "clip_grad": 0.5,
        "rand_augment": f"rand-n2-m{magnitude}{cap}-inc1",
        "mixup": 0.0,
        "random_erasing": 0.0,
        "drop_path": drop_path,
        "crop_pct": 0.875,
    }
    finetune = {"optimizer": "sgd", "lr": 0.01, "epochs": 10, "warmup_epochs": 0, "weight_decay": 0.0, "crop_pct": 1.0}
    return {f"vibid_{size}": scratch} | {
        f"vibid_{size}_{side}": scratch | finetune | {"img_size": side, "batch_size": batch}
        for side, batch in ((384, 1024), (512, 512), (768, 256))
    }


def _dense(size: str, drop_path: float) -> dict[str, Recipe]:
    """Return an MVFormer's COCO and ADE20K recipes."""
    shared: Recipe = {"model": f"mvformer_{size}", "optimizer": "adamw", "weight_decay": 0.05, "drop_path": drop_path}
    shared |= {"hflip": 0.5, "clip_grad": None, "layer_decay": None, "warmup_lr": 1e-7, "balance": None}
    coco = shared | {"img_size": 1333, "short_side": 800, "scale_jitter": 1.0, "batch_size": 16, "warmup_steps": 500}
    schedules = {"1x": (12, [8 / 12, 11 / 12]), "3x": (36, [27 / 36, 33 / 36])}
    recipes = {
        f"mvformer_{size}_{head.replace('-', '_')}_{name}": coco
        | {"head": head, "lr": lr, "epochs": epochs, "lr_drops": drops}
        for head, lr in (("mask-rcnn", 2e-4), ("retinanet", 1e-4))
        for name, (epochs, drops) in schedules.items()
    }
    ade = {"img_size": 2048, "short_side": 512, "crop_size": 512, "scale_jitter": 2.0, "batch_size": 32, "lr": 3e-4}
    schedule = {"head": "semantic-fpn", "steps": 40_000, "warmup_epochs": 0}
    return recipes | {f"mvformer_{size}_semantic_fpn_40k": shared | ade | schedule}


RECIPES: dict[str, Recipe] = {
    **_mvformer("xt", 0.2),
    **_mvformer("t", 0.2),
    **_mvformer("s", 0.3),
    **_mvformer("b", 0.4),
    **_dense("t", 0.3),
    **_dense("s", 0.4),
    **_vibid("u", 5e-5, 0.0, 7),
    **_vibid("t", 5e-5, 0.05, 7),
    **_vibid("s", 5e-5, 0.1, 7),
    **_vibid("m", 4e-5, 0.15, 9),
    **_vibid("b", 4e-5, 0.25, 12),
}


def named(name: str | None) -> Recipe:
    """Return a recipe's settings, or no settings for None."""
    if name is None:
        return {}
    key = name.lower().replace("-", "_")
    if key not in RECIPES:
        raise NormvitError(f"There is no recipe {name!r}.{suggestion(name, RECIPES)} `normvit models` lists them.")
    return RECIPES[key]


def is_finetuning(name: str | None) -> bool:
    """Return whether a recipe is meant to start from trained weights."""
    return name is not None and name.lower().endswith(("384", "512", "768", "1x", "3x", "40k"))
