"""Picks whatever the user did not ask for, from the data and the machine."""

import statistics
from typing import Any

import torch

from normvit.data.dataset import Split
from normvit.data.images import upright_size
from normvit.data.transforms import Preprocessing
from normvit.engine import machine
from normvit.errors import NormvitError, UnreadableImage
from normvit.recipes.settings import Settings, validated
from normvit.tasks import Card, timm_models


def choose(given: dict[str, Any], train: Split, device: torch.device, start: Card | None) -> Settings:
    """`start` is the card of the run named by --init."""
    on_cpu, images, asked = device.type == "cpu", len(train), validated(given)
    chosen: dict[str, Any] = {}
    if start is not None:
        chosen |= {"model": start.architecture, "img_size": start.preprocessing.size}
    elif on_cpu or images < 20_000:
        chosen["model"] = "vibid_nano"
    else:
        chosen["model"] = "mvformer_xt" if images < 200_000 else "mvformer_t"
    name = given.get("model", chosen["model"]).removeprefix("timm/")
    stock = timm_models.default_cfg(name)
    warm = asked.pretrained or start is not None
    if stock.fixed_input_size:
        chosen.setdefault("img_size", stock.input_size[-1])
    largest = stock.input_size[-1] if not on_cpu else 128 if warm else 96
    chosen.setdefault("img_size", max(min(16 * round(_typical_side(train) / 16), largest), 64 if warm else 32))
    if warm:
        chosen["crop_pct"] = start.preprocessing.crop_pct if start else stock.crop_pct
    if given.get("img_size", chosen["img_size"]) <= 64:
        # Small images are framed tightly already.
        chosen |= {"crop_scale": 0.7, "crop_pct": 1.0}

    chosen["batch_size"] = 16 if images < 500 else 32 if images < 10_000 else 64 if on_cpu else 256
    budget = (20_000 if warm else 100_000) * (1 if on_cpu else 20)
    chosen["epochs"] = min(max(round(budget / images), 5 if warm else 10), 30 if warm else 100)
    chosen["warmup_epochs"] = round(0.1 * given.get("epochs", chosen["epochs"]), 3)
    rate = (1e-3 if warm else 2e-3) if asked.optimizer == "adamw" else (0.01 if warm else 0.1)
    chosen["lr"] = float(f"{rate * min(given.get('batch_size', chosen['batch_size']) / 64, 4) ** 0.5:.2g}")
    return validated(chosen | given | {"model": name})


def for_this_machine(settings: Settings, device: torch.device) -> Settings:
    chosen = {
        "precision": machine.native_precision(device) if settings.precision == "auto" else settings.precision,
        "workers": machine.default_workers(device) if settings.workers is None else settings.workers,
        "cache_mb": min(machine.host_memory() >> 22, 4096) if settings.cache_mb is None else settings.cache_mb,
    }
    return settings.model_copy(update=chosen)


def micro_batch_size(bytes_an_image: int, parameters: int, batch_size: int, device: torch.device) -> int:
    """The most that fits with room to spare. From total memory, not free memory, so that it never varies."""
    # Weights, gradients, two Adam moments, an average and the scored copies; backward's own peak is the factor 2.
    room = 0.8 * machine.device_memory(device) - 28 * parameters
    if device.type == "cpu":
        room /= 2
    fitting = max(1, int(room / (2 * max(bytes_an_image, 1))))
    return batch_size if fitting >= batch_size else 1 << fitting.bit_length() - 1


def preprocessing(settings: Settings, start: Card | None) -> Preprocessing:
    stock = start.preprocessing if start else timm_models.default_cfg(settings.model)
    interpolation = stock.interpolation if stock.interpolation in ("bilinear", "bicubic") else "bicubic"
    if len(stock.mean) != 3:
        raise NormvitError(f"{settings.model} does not take RGB images. Choose another --model.")
    return Preprocessing(
        size=settings.img_size, crop_pct=settings.crop_pct, interpolation=interpolation, mean=stock.mean, std=stock.std
    )


def _typical_side(split: Split) -> float:
    sides, errors = [], []
    for index in range(0, len(split), -(-len(split) // 64)):
        try:
            sides.append(min(upright_size(split.path(index))))
        except UnreadableImage as error:
            errors.append(error)
    if not sides:
        raise NormvitError(f"None of {len(errors)} sampled training images can be read. The first: {errors[0]}.")
    return statistics.median(sides)
