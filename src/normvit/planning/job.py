"""Plans a job: a new run, or the rest of the one that is in its folder."""

import dataclasses

from normvit.data.labels.dataset import DataSet
from normvit.engine.job import Job
from normvit.engine.world import World
from normvit.ops.dispatch import describe_backend
from normvit.planning import defaults, memory, resume, splits, warm_up
from normvit.planning.cards import make_card
from normvit.recipes import papers
from normvit.recipes.request import Request
from normvit.recipes.settings import Settings
from normvit.runs.config import RunConfig
from normvit.runs.folder import RunFolder
from normvit.tasks import TASKS, TaskKind, task_for
from normvit.weights.starts import start_for, start_taken
from normvit_runtime.console import say, warn
from normvit_runtime.errors import NormvitError

# With this many, where a model starts matters little.
_MANY_IMAGES = 100_000


def plan_job(kind: TaskKind, dataset: DataSet, run: RunFolder | None, request: Request, world: World) -> Job:
    """Nothing is written. What was chosen is said."""
    given, asked = request.values, request.settings
    existing = world.on_main(run.existing_config) if run else None
    _check_request(kind, dataset, request)
    if existing and existing.card.task != kind.name:
        raise NormvitError(f"--out holds a run for {existing.card.task}, not {kind.name}. Choose another.")
    data = splits.for_training(kind, dataset, given.get("val_fraction"), asked.seed)
    resuming = run is not None and world.on_main(lambda: bool(run.checkpoints.by_step()) or run.has_best())
    earlier = world.on_main(RunFolder(asked.init).open_model) if asked.init and not resuming else None

    def afresh() -> Settings:
        card = earlier.card if earlier else None
        return world.on_main(lambda: defaults.choose(kind, given, dataset, data.train, world.device, card))

    if run and existing:
        head = {"head": defaults.head_for(kind, asked.head, dataset)} if "head" in given else {}
        settings, card = resume.resumed_settings(run, existing, given | head, afresh), existing.card
        resume.check_same_classes(run, card, data.classes, dataset)
    else:
        settings = afresh()
        card = world.on_main(lambda: make_card(kind, dataset, settings, data, start_for(settings, earlier)))
    settings, task = defaults.for_this_machine(settings, world.device), task_for(card)
    start = start_taken(existing, settings) if existing and resuming else start_for(settings, earlier)
    place = str(dataset.root.resolve())
    job = Job(
        RunConfig(data=place, recipe=request.recipe, requested=given, settings=settings, card=card, start=start.name()),
        task,
        start,
        dataset,
        data.train,
        data.val,
        task.samples(data.train, settings, training=True),
        task.samples(data.val, settings, training=False),
        resuming,
        world,
        world.on_main(lambda: task.repeats(data.train, settings)),
    )
    parameters, micro_batch_size = world.on_main(lambda: memory.rehearse(job))
    fitted = settings if existing else warm_up.fitted(settings, request, job.sampler.steps_per_epoch)
    held_out = {"val_fraction": data.holdout.fraction} if data.holdout and not existing else {}
    fitted = fitted.model_copy(update={"micro_batch_size": micro_batch_size} | held_out)
    job = dataclasses.replace(job, config=job.config.model_copy(update={"settings": fitted}))
    _announce(job, parameters, data.description)
    for line in task.announcements(settings):
        say(line)
    return job


def _check_request(kind: TaskKind, dataset: DataSet, request: Request) -> None:
    asked, plain = request.settings, Settings()
    if asked.init and asked.loads_weights:
        raise NormvitError("--init, and --pretrained or --weights, both name the starting weights. Give one.")
    for name in request.values.keys() - kind.implementation().own_settings:
        users = [other.name for other in TASKS if name in other.implementation().own_settings]
        if users and getattr(asked, name) != getattr(plain, name):
            raise NormvitError(
                f"--{name.replace('_', '-')} is for {' and '.join(users)}, and {dataset.root} holds data for "
                f"{kind.name}. Leave it out."
            )
    if papers.is_finetuning(request.recipe) and not asked.is_warm:
        warn(
            f"the recipe {request.recipe} fine-tunes a trained model; without --init RUN it starts from random weights"
        )


def _announce(job: Job, parameters: int, validation: str) -> None:
    settings, card, sampler, world = job.settings, job.task.card, job.sampler, job.world
    arguments = "".join(f", {name}={value}" for name, value in card.arguments.items())
    length = f"{settings.steps:,} steps" if settings.steps else f"{settings.epochs} epochs"
    classes = f"{len(card.classes):,} classes, " if card.classes else ""
    say(
        f"data     {job.dataset.layout}: {classes}{len(job.train):,} training images, "
        f"{len(job.val):,} for validation ({validation})\n"
        f"model    {card.model_name} {job.start.description}, {parameters / 1e6:.1f} M parameters, "
        f"{settings.img_size} px{arguments}\n"
        f"recipe   {job.config.recipe or 'small data'}: {length}, batch {sampler.step_size}, {settings.optimizer}, "
        f"lr {settings.lr:g}, weight decay {settings.weight_decay:g}\n"
        f"device   {world.size} x {world.device.type}, {settings.precision}, {describe_backend(world.device)}, "
        f"{settings.workers} workers, {sampler.accumulation} micro-batch{'es' * (sampler.accumulation > 1)} a step"
    )
    if job.start.advice and card.classes and len(job.train) < _MANY_IMAGES and not (job.resuming or job.config.recipe):
        say(f"tip      {job.start.advice}")
