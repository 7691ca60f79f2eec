"""Meta's DINOv2 models on the Hugging Face hub, as timm's vision transformers."""

import re

import safetensors.torch
import torch
from huggingface_hub import hf_hub_download
from torch import Tensor

DEPTHS = {"facebook/dinov2-small": 12, "facebook/dinov2-base": 12, "facebook/dinov2-large": 24}
ARCHITECTURES = {name: f"vit_{name.partition('-')[2]}_patch14_dinov2" for name in DEPTHS}


def depth_of(name: str) -> int | None:
    """Of a DINOv2, by its name on the hub or the architecture that a run of it has recorded."""
    return next((DEPTHS[own] for own, architecture in ARCHITECTURES.items() if name in (own, architecture)), None)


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


def download(name: str) -> dict[str, Tensor]:
    return in_timm_names(safetensors.torch.load_file(hf_hub_download(name, "model.safetensors")))


def in_timm_names(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Queries, keys and values become one layer. The mask token, which only pretraining used, is dropped."""
    renamed = {}
    for name, value in weights.items():
        if ".key." in name or ".value." in name or name.endswith("mask_token"):
            continue
        if ".query." in name:
            value = torch.cat([weights[name.replace(".query.", part)] for part in (".query.", ".key.", ".value.")])
        for pattern, replacement in _RENAMES:
            name = re.sub(pattern, replacement, name)
        renamed[name] = value
    return renamed
