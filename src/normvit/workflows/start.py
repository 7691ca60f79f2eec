"""The model that training starts from."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from timm.layers import resample_abs_pos_embed
from timm.models import load_state_dict
from torch import Tensor, nn

from normvit.adapt import calibrate, convformer
from normvit.adapt.surgery import start_as_the_paper
from normvit.console import say, some_of, warn
from normvit.data.batches.cache import Reader
from normvit.data.batches.loader import PreparedImages, seed_generators
from normvit.data.batches.sampler import Plan, derive_seed
from normvit.data.dataset import Split
from normvit.errors import NoPretrainedWeights, NormvitError
from normvit.models import timm_models
from normvit.recipes.settings import Settings
from normvit.runs.folder import RunFolder
from normvit.runs.saved_model import SavedModel
from normvit.tasks import Card, Objective, Task, bodies
from normvit.tasks.distillation import Distillation
from normvit.workflows.teachers import open_teacher

_CALIBRATION_BATCHES, _CALIBRATION_BATCH = 4, 16


def is_warm_start(settings: Settings) -> bool:
    return settings.loads_weights and timm_models.family(settings.model) == "mvformer"


def make_objective(
    task: Task, settings: Settings, start: SavedModel | None, resuming: bool, images: Split
) -> Objective:
    """A resumed run's weights come from its checkpoint, so it needs neither the network nor the run it started from."""
    card = task.card
    seed_generators(derive_seed(settings.seed, "weights"))
    if resuming:
        body: Any = bodies.retrofitted(bodies.stock(card, settings.drop_path), card)
        if is_warm_start(settings):
            convformer.add_remainders(body)
    else:
        body = _first_body(card, settings, start, images)
    model = task.assemble(body)
    if start is not None and start.card.head:
        _take_head(model, task, start)
    if settings.teacher:
        teacher = open_teacher(settings.teacher, settings.teacher_size, card)
        return Distillation(model, card.preprocessing, teacher, settings.teacher_weight)
    return task.objective(model)


def _first_body(card: Card, settings: Settings, start: SavedModel | None, images: Split) -> nn.Module:
    warm = is_warm_start(settings)
    body: Any = bodies.stock(card, settings.drop_path, settings.pretrained and not (warm or settings.weights))
    if warm:
        convformer.warm_start(body, _convformer_weights(settings, card))
    elif settings.weights:
        _take_body(body, read_weights(settings.weights), [], card, settings.weights)
    elif start is not None:
        weights = bodies.split_weights(start.weights)[0]
        classes = [] if start.card.head else start.card.classes
        _take_body(bodies.retrofitted(body, start.card), weights, classes, card, str(start.source))
    bodies.retrofitted(body, card)
    is_new = bool(card.mvn) and not (start and start.card.mvn)
    if is_new and settings.norm_init == "paper":
        start_as_the_paper(body, card.mvn)
    if warm or is_new:
        calibrate(body, _sample(card, images, settings.seed))
    return body


def _sample(card: Card, images: Split, seed: int) -> Iterator[Tensor]:
    crops = card.preprocessing.model_copy(update={"size": 224} if card.head else {})
    prepared = PreparedImages(Reader(images, None if card.head else crops.enough), crops.centre_crop)
    for order in Plan(len(images), _CALIBRATION_BATCH, _CALIBRATION_BATCH, seed).orders(0, _CALIBRATION_BATCHES):
        if readable := [image.inputs for image in prepared[order.indices] if not image.error]:
            yield crops.stack(readable)


def read_weights(name: str) -> dict[str, Tensor]:
    """From a safetensors or PyTorch file, a folder that holds one as the hub does, or a run."""
    path = Path(name).expanduser()
    if (path / "best").is_dir():
        return RunFolder(path).open_model().weights
    if path.is_dir():
        path /= "pytorch_model.bin" if (path / "pytorch_model.bin").exists() else "model.safetensors"
    if not os.path.isfile(path):
        raise NormvitError(f"{path} does not exist. Give --weights a .safetensors, .pth or .bin file.")
    try:
        return {key: value.detach() for key, value in load_state_dict(str(path), weights_only=True).items()}
    except Exception as error:  # The unpickler and safetensors raise many kinds.
        raise NormvitError(f"{path} is not a file of weights alone, or is damaged. Save a state dict.") from error


def _convformer_weights(settings: Settings, card: Card) -> dict[str, Tensor]:
    source = settings.weights or convformer.CONVFORMERS.get(settings.model)
    if source is None:
        raise NoPretrainedWeights(
            f"No pretrained weights exist for {settings.model}, and timm has no ConvFormer of its size. Use "
            f"{' or '.join(convformer.CONVFORMERS)}, give a ConvFormer of this size with --weights FILE, or learn from "
            "a pretrained model with --teacher resnet50."
        )
    say(f"start    from the ConvFormer {source}; what its filters have beyond MVTM's fades out by half-time")
    weights = read_weights(source) if settings.weights else timm_models.create(source, True, 0.0).state_dict()
    # Its classifier's rows are kept only where they are known to stand for these very classes.
    run = Path(source).expanduser()
    is_run = bool(settings.weights) and ((run / "best").is_dir() or (run / "config.json").is_file())
    if is_run and not card.head and _classes_of(run) == card.classes:
        return weights
    dropped = ("head.fc.",) if card.head else ("head.fc.fc2.",)
    return {key: value for key, value in weights.items() if not key.startswith(dropped)}


def _classes_of(run: Path) -> list[str]:
    try:
        return RunFolder(run).open_model().card.classes
    except NormvitError:
        return []


def _take_body(body: Any, weights: dict[str, Tensor], classes: list[str], card: Card, source: str) -> None:
    """A classifier's row is kept where its class, among `classes`, has the same name."""
    own, stock = body.state_dict(), timm_models.default_cfg(card.architecture).classifier or ()
    heads = tuple(f"{name}." for name in ([stock] if isinstance(stock, str) else stock))
    taken = {}
    for name in own.keys() & weights.keys():
        value = weights[name]
        if name.startswith(heads):
            value = own[name].clone()
            for row, label in enumerate(card.classes):
                if label in classes:
                    value[row] = weights[name][classes.index(label)]
        elif name == "pos_embed" and value.dim() == 3 and value.shape != own[name].shape:
            prefix = 0 if getattr(body, "no_embed_class", False) else getattr(body, "num_prefix_tokens", 1)
            value = resample_abs_pos_embed(value, list(body.patch_embed.grid_size), num_prefix_tokens=prefix)
        taken[name] = value
    fault = f"The weights in {source} do not fit {card.architecture}"
    try:
        missing = [
            name for name in body.load_state_dict(taken, strict=False).missing_keys if not name.startswith(heads)
        ]
    except RuntimeError as error:
        raise NormvitError(f"{fault}: {str(error).splitlines()[1].strip()[:200]} Check --model-args.") from error
    if 2 * len(missing) > len(own):
        raise NormvitError(f"{fault}, which needs {some_of(missing, 3)}. Check --model.")
    if missing:
        warn(f"{source} has no weights for these, which start afresh: {some_of(missing, 3)}")


def _take_head(model: nn.Module, task: Task, start: SavedModel) -> None:
    own, skipped = model.state_dict(), () if start.card.classes == task.card.classes else task.class_layers
    fitting = {
        name: value
        for name, value in bodies.split_weights(start.weights)[1].items()
        if name in own and own[name].shape == value.shape and not name.startswith(skipped)
    }
    # RetinaNet's pyramid starts one scale later, so its layers mean other things under the same names.
    if (start.card.head == "retinanet") == (task.card.head == "retinanet"):
        model.load_state_dict(fitting, strict=False)
