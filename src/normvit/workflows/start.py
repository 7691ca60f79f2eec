"""The model that training starts from."""

from typing import Any

from timm.layers import resample_abs_pos_embed
from torch import Tensor, nn

from normvit.console import say
from normvit.data.loader import seed_generators
from normvit.data.plan import derive_seed
from normvit.engine.saved_model import SavedModel
from normvit.errors import NormvitError
from normvit.recipes.settings import Settings
from normvit.tasks import Card, Objective, Task, timm_models
from normvit.workflows import choices
from normvit.workflows.splits import TrainingData


def make_card(task: str, settings: Settings, data: TrainingData, start: Card | None) -> Card:
    if start is not None and start.architecture != settings.model:
        raise NormvitError(f"--init is a {start.architecture} run, but the model is {settings.model}. Make them agree.")
    if reserved := settings.model_args.keys() & {"num_classes", "in_chans", "pretrained", "checkpoint_path"}:
        raise NormvitError(f"train sets {', '.join(sorted(reserved))} itself. Take it out of --model-args.")
    fitted = timm_models.size_arguments(settings.model, settings.img_size, settings.pretrained or start is not None)
    fields: Any = {
        "task": task,
        "architecture": settings.model,
        "arguments": (start.arguments if start else {}) | fitted | settings.model_args,
        "classes": data.classes,
        "preprocessing": choices.preprocessing(settings, start),
        "holdout": data.holdout,
    }
    return Card(**fields)


def make_objective(task: Task, settings: Settings, start: SavedModel | None, resuming: bool) -> Objective:
    """A resumed run's weights come from its checkpoint, so it needs neither the network nor the run it started from."""
    seed_generators(derive_seed(settings.seed, "weights"))
    model = task.build_model(settings.pretrained and not resuming, settings.drop_path)
    if start is not None and not resuming:
        _transfer(start, model, task.card)
    return task.objective(model)


def _transfer(start: SavedModel, model: nn.Module, card: Card) -> None:
    weights, fresh = dict(start.weights), model.state_dict()
    heads = timm_models.default_cfg(card.architecture).classifier or ()
    prefixes = tuple(f"{name}." for name in ([heads] if isinstance(heads, str) else heads))
    known = {name: index for index, name in enumerate(start.card.classes)}
    shared = [(index, known[name]) for index, name in enumerate(card.classes) if name in known]
    for key in [key for key in weights if key.startswith(prefixes) and key in fresh]:
        if weights[key].dim() and len(weights[key]) == len(known):
            rows = fresh[key].clone()
            for new, old in shared:
                rows[new] = weights[key][old]
            weights[key] = rows
    try:
        model.load_state_dict(_resized_positions(weights, fresh, model))
    except RuntimeError as error:
        reason = str(error).splitlines()[-1].strip()[:200]
        raise NormvitError(f"The weights of {start.source} do not fit this model: {reason}") from error
    say(f"weights from {start.source}; {len(shared)} of {len(card.classes)} classes keep their row of the classifier")


def _resized_positions(weights: dict[str, Tensor], fresh: dict[str, Tensor], model: Any) -> dict[str, Tensor]:
    """For timm's vision transformers. ViBid resamples its own as it loads."""
    old, new = weights.get("pos_embed"), fresh.get("pos_embed")
    if old is None or new is None or old.shape == new.shape or not hasattr(model, "patch_embed"):
        return weights
    grid = list(model.patch_embed.grid_size)
    prefix = new.shape[1] - grid[0] * grid[1]
    return weights | {"pos_embed": resample_abs_pos_embed(old, grid, num_prefix_tokens=prefix)}
