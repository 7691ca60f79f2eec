"""Opens the teacher that --teacher names."""

import os
from typing import Any

import torch

from normvit.console import say
from normvit.data.batches.transforms import Preprocessing
from normvit.errors import NormvitError
from normvit.models import timm_models
from normvit.runs.folder import RunFolder
from normvit.tasks import Card
from normvit.tasks.distillation import Teacher


def open_teacher(name: str, size: int | None, student: Card) -> Teacher:
    columns = None
    model: Any
    if os.path.isdir(os.path.expanduser(name)) or os.sep in name.removeprefix("timm/"):
        saved = RunFolder(name).open_model()
        if saved.card.task != "classification":
            raise NormvitError(f"The teacher {name} is a {saved.card.task} model. Give a classifier.")
        model, preprocessing, known = saved.build(), saved.card.preprocessing, saved.card.classes
        if size and timm_models.default_cfg(saved.card.architecture).fixed_input_size:
            raise NormvitError(f"The teacher {name} runs only at {preprocessing.size} px. Leave out --teacher-size.")
        preprocessing = preprocessing.model_copy(update={"size": size or preprocessing.size})
        if set(student.classes) <= set(known):
            columns = [known.index(label) for label in student.classes]
    else:
        name = name.removeprefix("timm/")
        stock = timm_models.default_cfg(name)
        preprocessing = Preprocessing(size=size or stock.input_size[-1], mean=stock.mean, std=stock.std)
        model = timm_models.create(name, True, 0.0, **timm_models.size_arguments(name, preprocessing.size, True))
    lessons = "features and logits" if columns else "features only, as its classes differ"
    say(f"teacher  {name} at {preprocessing.size} px: {lessons}")
    return Teacher(model.eval().requires_grad_(False).to(memory_format=torch.channels_last), preprocessing, columns)
