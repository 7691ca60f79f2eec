"""Works out everything about a run before anything is written."""

from dataclasses import dataclass
from typing import Any

from normvit import __version__
from normvit.console import say, warn
from normvit.data.batches.cache import Reader
from normvit.data.batches.loader import TrainingBatches
from normvit.data.batches.sampler import Order, Plan
from normvit.data.dataset import DataSet
from normvit.engine import machine
from normvit.engine.world import World
from normvit.errors import NormvitError
from normvit.ops.dispatch import backend, describe_backend
from normvit.planning import defaults as choices
from normvit.planning import resume, splits
from normvit.planning.cards import make_card
from normvit.recipes import papers
from normvit.recipes.request import Request
from normvit.recipes.settings import Settings, validated
from normvit.runs.folder import RunFolder
from normvit.runs.saved_model import SavedModel, parse_card
from normvit.runs.version import FORMAT_VERSION
from normvit.tasks import Task, build_model, task_for


@dataclass
class Job:
    request: Request
    settings: Settings
    dataset: DataSet
    data: splits.TrainingData
    task: Task
    start: SavedModel | None
    resuming: bool
    world: World
    parameters: int = 0

    @property
    def plan(self) -> Plan:
        settings, world = self.settings, self.world
        micro = settings.micro_batch_size or settings.batch_size
        return Plan(len(self.data.train), settings.batch_size, micro, settings.seed, world.rank, world.size)

    def batches(self) -> TrainingBatches:
        augmentation = self.task.augmentation(self.settings)
        return TrainingBatches(Reader(self.data.train, augmentation.enough), augmentation)

    def config(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "normvit_version": __version__,
            "data": str(self.dataset.root.resolve()),
            "recipe": self.request.recipe,
            "requested": self.request.values,
            "settings": self.settings.model_dump(mode="json"),
            "card": self.task.card.model_dump(mode="json"),
        }

    def announce(self) -> None:
        s, data, plan, world = self.settings, self.data, self.plan, self.world
        card = self.task.card
        arguments = "".join(f", {name}={value}" for name, value in card.arguments.items())
        origin = (
            f"from {s.init or s.weights}" if s.init or s.weights else "pretrained" if s.pretrained else "from scratch"
        )
        parts = [s.model, *["MVN"] * bool(card.mvn), *["BiNorm"] * card.binorm, *filter(None, [card.head])]
        length = f"{s.steps:,} steps" if s.steps else f"{s.epochs} epochs"
        say(
            f"data     {self.dataset.layout}: {len(data.classes):,} classes, {len(data.train):,} training images, "
            f"{len(data.val):,} for validation ({data.description})\n"
            f"model    {' + '.join(parts)} {origin}, {self.parameters / 1e6:.1f} M parameters, "
            f"{s.img_size} px{arguments}\n"
            f"recipe   {self.request.recipe or 'small data'}: {length}, batch {plan.step_size}, {s.optimizer}, "
            f"lr {s.lr:g}, weight decay {s.weight_decay:g}\n"
            f"device   {world.size} x {world.device.type}, {s.precision}, {describe_backend(world.device)}, "
            f"{s.workers} workers, {plan.accumulation} micro-batch{'es' * (plan.accumulation > 1)} a step"
        )


def prepare(dataset: DataSet, run: RunFolder | None, request: Request, world: World) -> Job:
    given, config = request.values, world.on_main(run.existing_config) if run else None
    asked = validated(given)
    if asked.init and asked.loads_weights:
        raise NormvitError("--init, and --pretrained or --weights, both name the starting weights. Give one.")
    if asked.ignore_index is not None and dataset.task != "segmentation":
        raise NormvitError(f"--ignore-index is for masks, and {dataset.root} holds data for {dataset.task}.")
    if asked.teacher and dataset.task != "classification":
        raise NormvitError("--teacher is for classification. Start a dense model with --init or --pretrained.")
    if papers.is_finetuning(request.recipe) and not asked.is_warm:
        warn(
            f"the recipe {request.recipe} fine-tunes a trained model; without --init RUN it starts from random weights"
        )
    data = splits.for_training(dataset, asked.val_fraction, asked.seed)
    start = world.on_main(RunFolder(asked.init).open_model) if asked.init and not _has_checkpoint(run, world) else None
    start_card = start.card if start else None

    def afresh() -> Settings:
        return world.on_main(lambda: choices.choose(given, dataset, data.train, world.device, start_card))

    if run and config:
        settings, card = resume.resumed_settings(run, config, given, afresh), parse_card(config, run.config)
    else:
        settings = afresh()
        card = world.on_main(lambda: make_card(dataset, settings, data, start_card))
    settings = choices.for_this_machine(settings, world.device)
    job = Job(request, settings, dataset, data, task_for(card), start, _has_checkpoint(run, world), world)
    job.parameters, micro = world.on_main(lambda: _rehearse(job))
    job.settings = settings.model_copy(update={"micro_batch_size": settings.micro_batch_size or micro})
    return job


def _has_checkpoint(run: RunFolder | None, world: World) -> bool:
    return run is not None and world.on_main(lambda: bool(run.checkpoints.by_step()))


def _rehearse(job: Job) -> tuple[int, int]:
    """Run two images through a throwaway model. Gives its parameter count and the micro-batch that will fit."""
    settings = job.settings
    objective = job.task.objective(build_model(job.task.card, settings.drop_path)).train()
    batch = job.batches()[Order([0, len(job.data.train) - 1], [0, 1], 1.0)]
    if batch.content is None:
        raise NormvitError(f"Hardly any training image can be read. The first: {batch.unreadable[0]}.")
    try:
        with backend("auto" if job.world.device.type == "cpu" else "reference"):
            kept = machine.kept_for_backward(objective, batch.content) // 2
    except (RuntimeError, AssertionError, ValueError) as error:
        if "allocate" in str(error):
            raise
        reason = str(error).splitlines()[0][:200] if str(error) else type(error).__name__
        raise NormvitError(
            f"{settings.model} cannot run at {settings.img_size} px: {reason}. Change --img-size."
        ) from error
    if settings.precision != "fp32":
        kept = int(0.6 * kept)
    parameters = sum(p.numel() for p in objective.model.parameters())
    return parameters, choices.micro_batch_size(kept, parameters, settings.batch_size, job.world.device)
