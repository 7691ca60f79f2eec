import pytest
import timm
import torch
from samples import TINY, TINY_MVFORMER, last_state, stopped

import normvit
from normvit.engine.optimizer import create_optimizer
from normvit.recipes.settings import Settings
from normvit.tasks.task import Objective


def test_only_matrices_decay_and_earlier_layers_learn_slower():
    objective = Objective(timm.create_model("mvformer_nano", **TINY_MVFORMER))
    groups = create_optimizer(objective, Settings(weight_decay=0.3, layer_decay=0.5)).param_groups
    group_of = {id(parameter): group for group in groups for parameter in group["params"]}
    assert all(group_of[id(p)]["weight_decay"] == (0.3 if p.dim() > 1 else 0) for p in objective.parameters())
    stem, head = (group_of[id(layer.weight)] for layer in (objective.model.stem.conv, objective.model.head.fc.fc2))
    assert stem["lr_scale"] < 0.5 and head["lr_scale"] == 1


def test_a_clipped_step_has_the_length_asked_for(colours, tmp_path):
    settings = TINY | {"epochs": 1, "batch_size": 24, "optimizer": "sgd", "weight_decay": 0, "warmup_epochs": 0}
    settings |= {"lr": 2.0, "clip_grad": 0.01}
    stopped(0, normvit.train, colours, tmp_path, **settings)
    before = last_state(tmp_path)["weights"]
    normvit.train(colours, tmp_path, **settings)
    steps = [(x - before[name]).flatten() for name, x in last_state(tmp_path)["weights"].items() if ".bn." not in name]
    assert float(torch.cat(steps).norm()) == pytest.approx(0.02, rel=1e-2)
