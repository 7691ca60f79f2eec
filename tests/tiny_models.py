"""Tiny untrained models of each kind that a .nvt file holds. Their weights are large enough to vary the outputs."""

import torch
from equations import randomized
from torch import nn

from normvit.exporting.agreement import trial_images
from normvit.runs import saved_model
from normvit.runs.scores import BestScores, Scores
from normvit.tasks import task_for
from normvit_runtime.card import Card
from normvit_runtime.preprocessing import Preprocessing

MVFORMER = {"architecture": "mvformer_nano", "arguments": {"dims": [8, 8, 8, 16], "depths": [1, 1, 1, 1]}}
VIBID = {
    "architecture": "vibid_nano",
    "arguments": {"dim": 16, "attn_dim": 8, "num_heads": 2, "depth": 1, "img_size": 32},
}
VIT = {"embed_dim": 16, "num_heads": 2, "depth": 2, "img_size": 28}
SEGMENTER = {"task": "segmentation", "head": "semantic-fpn", "head_width": 8, "ids": [0, 5, 9]}
DETECTOR = {"task": "detection", "head": "light", "head_width": 16, "ids": [3, 17, 20]}

CARDS = {
    "mvformer": MVFORMER,
    "vibid-multilabel": VIBID | {"task": "multilabel", "details": {"thresholds": [0.3, 0.5, 0.7]}},
    "dinov2": {"architecture": "vit_small_patch14_reg4_dinov2", "arguments": VIT, "size": 28},
    "deit": {"architecture": "deit_tiny_patch16_224", "arguments": VIT | {"img_size": 32}},
    "deit-distilled": {"architecture": "deit_tiny_distilled_patch16_224", "arguments": VIT | {"img_size": 32}},
    "mvformer-segmenter": MVFORMER | SEGMENTER,
    "vibid-segmenter": VIBID | SEGMENTER,
    "mvformer-masks": MVFORMER | DETECTOR | {"has_masks": True},
    "vibid-boxes": VIBID | DETECTOR,
}


def build(name, **changes):
    """Return the card and the model of one of CARDS. `changes` are fields of the card or of its preprocessing."""
    fields = {"task": "classification", "classes": ["blue", "green", "red"]} | CARDS[name] | changes
    steps = {"size": 64, "resize": "fit"} if "head" in fields else {"size": 32}
    steps |= {key: fields.pop(key) for key in Preprocessing.model_fields if key in fields}
    card = Card(**fields, preprocessing=Preprocessing(**steps))
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = randomized(task_for(card).build_model())
        for layer in model.modules():
            if isinstance(layer, nn.Linear | nn.Conv2d):
                layer.weight.data.normal_(std=layer.weight[0].numel() ** -0.5)
    if card.task == "detection":
        model.boxes.weight.data *= 0.05
        model.classes.weight.data *= 0.4
    return card, model.eval()


def saved(folder, name, **changes):
    """Save such a model as a folder that `normvit.load` opens."""
    return save(folder, *build(name, **changes))


def save(folder, card, model):
    folder.mkdir(parents=True, exist_ok=True)
    saved_model.save(folder, card, model.state_dict(), BestScores(1, "live", Scores({}, {}, 0, 0)))
    return folder


def nvt(name, int8=False, **changes):
    """Return such a model as the bytes of a .nvt file."""
    card, model = build(name, **changes)
    exporter, size = task_for(card).native_exporter_type(card, model), card.preprocessing.size
    return exporter.int8([trial_images(8, size, size)]) if int8 else exporter.float32()[0]
