"""Meta's DINOv2 models, from the Hugging Face hub or from local files, as timm's vision transformers."""

import functools
import re
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import hf_hub_download
from timm.models import load_state_dict
from timm.models.vision_transformer import _convert_dinov2
from torch import Tensor

_SIZES = {384: "small", 768: "base", 1024: "large"}
# timm's architecture for each name on the hub, and each architecture's number of blocks.
ARCHITECTURES = {f"facebook/dinov2-{size}": f"vit_{size}_patch14_dinov2" for size in _SIZES.values()}
DEPTHS = dict(zip(ARCHITECTURES.values(), (12, 12, 24), strict=True))
# From transformers' names to timm's.
_RENAMES = (
    (r"^embeddings\.position_embeddings", "pos_embed"),
    (r"^embeddings\.patch_embeddings\.projection", "patch_embed.proj"),
    (r"^embeddings\.", ""),
    (r"^encoder\.layer\.", "blocks."),
    (r"attention\.output\.dense", "attn.proj"),
    (r"attention\.attention\.query", "attn.qkv"),
    (r"layer_scale(\d)\.lambda1", r"ls\1.gamma"),
    (r"^layernorm", "norm"),
)


def architecture_of(name: str) -> str | None:
    """Return timm's architecture if a model's name is a DINOv2 on the hub, or one in local-dir:PATH."""
    if name.startswith("local-dir:"):
        return saved_architecture(name.removeprefix("local-dir:"))
    return ARCHITECTURES.get(_repository(name))


def saved_architecture(place: str) -> str | None:
    """Return timm's architecture if a file or a folder holds a DINOv2 as Meta or transformers saves it."""
    path = _file_in(place)
    return _architecture_in(path, path.stat().st_mtime_ns) if path else None


def download(name: str) -> dict[str, Tensor]:
    """Download or read a DINOv2's weights, and return them under timm's parameter names."""
    local = _file_in(name.removeprefix("local-dir:")) if name.startswith("local-dir:") else None
    path = local or hf_hub_download(_repository(name), "model.safetensors")
    return in_timm_names(load_state_dict(str(path), weights_only=True))


def in_timm_names(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Convert a DINOv2 from Meta's or transformers' layout to timm's. Other weights are returned as they are."""
    if not _is_dinov2(weights):
        return weights
    renamed = {}
    for name, value in weights.items():
        if ".key." in name or ".value." in name:
            continue
        if ".query." in name:
            value = torch.cat([weights[name.replace(".query.", part)] for part in (".query.", ".key.", ".value.")])
        for pattern, replacement in _RENAMES:
            name = re.sub(pattern, replacement, name)
        renamed[name] = value
    unused_model: Any = None
    return _convert_dinov2(renamed, unused_model)


def _is_dinov2(weights: dict[str, Tensor]) -> bool:
    return "encoder.layer.0.layer_scale1.lambda1" in weights or {"mask_token", "blocks.0.ls1.gamma"} <= weights.keys()


def _repository(name: str) -> str:
    return re.sub("^hf[-_]hub:", "", name)


def _file_in(place: str) -> Path | None:
    """Return the file itself, or a folder's weights under the hub's file names or as its only .pth file."""
    path = Path(place).expanduser()
    saved = list(path.glob("*.pth"))
    files = path, path / "model.safetensors", path / "pytorch_model.bin", *(saved if len(saved) == 1 else [])
    return next(filter(Path.is_file, files), None)


@functools.cache
def _architecture_in(path: Path, _modified: int) -> str | None:
    try:
        weights = load_state_dict(str(path), weights_only=True)
    except Exception:  # Whoever goes on to load the file reports what is wrong with it.
        return None
    converted = in_timm_names(weights) if _is_dinov2(weights) else {}
    size = _SIZES.get(converted["cls_token"].shape[-1]) if "cls_token" in converted else None
    return size and f"vit_{size}_patch14{'_reg4' * ('reg_token' in converted)}_dinov2"
