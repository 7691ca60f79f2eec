"""Picks whatever the user did not ask for, from the data and the machine."""

import statistics
from typing import Any

import torch

from normvit.data.dataset import DataSet, Split
from normvit.data.images import upright_size
from normvit.engine import machine
from normvit.errors import NormvitError, UnreadableImage
from normvit.models import timm_models
from normvit.recipes.settings import Settings, validated
from normvit.tasks import Card

Sizes = list[tuple[int, int]]

# AdamW's peak rate at a batch of 32, from scratch.
_SCRATCH_RATES = {"mvformer": 3e-4, "vibid": 5e-4}


def choose(given: dict[str, Any], dataset: DataSet, train: Split, device: torch.device, start: Card | None) -> Settings:
    """`start` is the card of the run named by --init."""
    on_cpu, images, asked = device.type == "cpu", len(train), validated(given)
    head = _head(asked.head, dataset)
    if start is not None:
        name = start.architecture
    elif asked.loads_weights:
        name = "mvformer_t"
    elif on_cpu or images < 20_000:
        name = "mvformer_nano" if head else "vibid_nano"
    else:
        name = "mvformer_xt" if images < 200_000 else "mvformer_t"
    name = given.get("model", name).removeprefix("timm/")
    asked = asked.model_copy(update={"model": name})
    sizes = _some_sizes(train)
    chosen = _dense(asked, images, sizes, on_cpu) if head else _classifier(asked, given, images, sizes, on_cpu, start)
    if start is not None and start.task == dataset.task:
        chosen["img_size"] = start.preprocessing.size
    if asked.is_warm:
        chosen["layer_decay"] = 0.9
    batch = given.get("batch_size", chosen["batch_size"])
    if asked.steps:
        chosen["epochs"] = -(-asked.steps // -(-images // batch))
    chosen["warmup_epochs"] = round(0.1 * given.get("epochs", chosen["epochs"]), 3)
    optimizer = given.get("optimizer", chosen.get("optimizer", asked.optimizer))
    chosen["lr"] = float(f"{_rate(asked, optimizer, head, batch):.2g}")
    return validated(chosen | given | {"model": name, "head": head})


def _head(asked: str | None, dataset: DataSet) -> str | None:
    fitting = {"detection": ("mask-rcnn", "faster-rcnn", "retinanet"), "segmentation": ("semantic-fpn",)}
    heads = fitting.get(dataset.task, ())
    if asked is not None and asked not in heads:
        remedy = f"Use --head {' or '.join(heads)}" if heads else "Leave out --head"
        raise NormvitError(f"{dataset.root} holds data for {dataset.task}, which {asked} cannot learn. {remedy}.")
    head = asked or next(iter(heads), None)
    return "faster-rcnn" if head == "mask-rcnn" and not dataset.has_masks else head


def _classifier(
    asked: Settings, given: dict[str, Any], images: int, sizes: Sizes, on_cpu: bool, start: Card | None
) -> dict[str, Any]:
    stock, warm = timm_models.default_cfg(asked.model), asked.is_warm
    largest = stock.input_size[-1] if not on_cpu else 128 if warm else 96
    size = max(min(16 * round(statistics.median(map(min, sizes)) / 16), largest), 64 if warm else 32)
    chosen: dict[str, Any] = {"img_size": stock.input_size[-1] if stock.fixed_input_size else size}
    if not warm and (asked.model == "vibid_nano" or (asked.model == "mvformer_nano" and asked.teacher)):
        # Under AdamW these are still far from fitting their data, or their teacher, when a short run ends.
        chosen["optimizer"] = "muon"
    if warm:
        chosen["crop_pct"] = start.preprocessing.crop_pct if start else stock.crop_pct
    if given.get("img_size", start.preprocessing.size if start else chosen["img_size"]) <= 64:
        # Small images are framed tightly already.
        chosen |= {"crop_scale": 0.7, "crop_pct": 1.0}
    chosen["batch_size"] = 16 if images < 500 else 32 if images < 10_000 else 64 if on_cpu else 256
    budget = (20_000 if warm else 100_000) * (1 if on_cpu else 20)
    return chosen | {"epochs": min(max(round(budget / images), 5 if warm else 10), 30 if warm else 100)}


def _dense(asked: Settings, images: int, sizes: Sizes, on_cpu: bool) -> dict[str, Any]:
    size = max(min(32 * round(statistics.median(map(max, sizes)) / 32), 320 if on_cpu else 800), 64)
    budget = (5_000 if asked.is_warm else 12_000) * (1 if on_cpu else 10)
    return {
        "img_size": size,
        "batch_size": 2 if images < 32 else 4 if images < 2_000 else 8 if on_cpu else 16,
        "epochs": min(max(round(budget / images), 12), 100),
        # Two images a device give poor statistics: keep trained ones, or else pool new ones over the devices.
        "batch_stats": "frozen" if asked.is_warm else "sync",
    }


def _rate(asked: Settings, optimizer: str, head: str | None, batch: int) -> float:
    if optimizer == "sgd":
        rate = 0.01 if asked.is_warm or head else 0.07
    elif head:
        return (3e-4 if asked.is_warm else 1e-3) * min(batch / 4, 4) ** 0.5
    elif asked.is_warm:
        rate = 7e-4 if _is_batch_normed(asked.model) else 2e-4
    elif optimizer == "muon" and timm_models.family(asked.model) == "mvformer":
        rate = 1e-3
    else:
        rate = _SCRATCH_RATES.get(timm_models.family(asked.model), 1.4e-3 if _is_batch_normed(asked.model) else 5e-4)
    return rate * min(batch / 32, 8) ** 0.5


def _is_batch_normed(name: str) -> bool:
    """Such networks take, and need, about three times a transformer's rate."""
    kinds = [type(module).__name__ for module in timm_models.create(name, False, 0.0).modules()]
    return any("BatchNorm" in kind for kind in kinds) and not any("LayerNorm" in kind for kind in kinds)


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


def _some_sizes(split: Split) -> Sizes:
    sizes, errors = [], []
    for index in range(0, len(split), -(-len(split) // 64)):
        try:
            sizes.append(upright_size(split.path(index)))
        except UnreadableImage as error:
            errors.append(error)
    if not sizes:
        raise NormvitError(f"None of {len(errors)} sampled training images can be read. The first: {errors[0]}.")
    return sizes
