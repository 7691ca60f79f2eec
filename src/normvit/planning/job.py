"""Plans a training job: its data, settings and model, for a new run or a resumed one."""

import dataclasses

import numpy as np

from normvit.data.labels.dataset import DataSet, Split
from normvit.data.labels.readable import require_readable_classes
from normvit.data.splits.holdout import content_hash
from normvit.engine.job import Job
from normvit.engine.world import World
from normvit.ops.dispatch import describe_backend
from normvit.planning import defaults, memory, resume, splits, teacher, warm_up
from normvit.planning.cards import make_card
from normvit.planning.earlier_runs import kept_head, named_runs, seen_images
from normvit.planning.resumed_splits import for_resuming
from normvit.planning.unlabelled import open_beside
from normvit.recipes import papers
from normvit.recipes.request import Request
from normvit.recipes.settings import Settings
from normvit.runs.config import RunConfig
from normvit.runs.folder import RunFolder
from normvit.tasks import TASKS, TaskKind, kind_for, task_for
from normvit.weights import class_rows, default_teacher
from normvit.weights.starts import start_for, start_taken
from normvit_runtime.console import say, warn
from normvit_runtime.errors import NormvitError

# With this many training images, pretrained weights matter little, so no tip suggests them.
_MANY_IMAGES = 100_000


def plan_job(
    dataset: DataSet,
    run: RunFolder | None,
    existing: RunConfig | None,
    request: Request,
    world: World,
    dry_run: bool = False,
) -> tuple[Job, Split | None]:
    """Return the job, and the test images to score after it, if any. Print what was chosen, and write nothing.

    Args:
        dataset: The data.
        run: The run folder, or None for a dry run without one.
        existing: The config of the run that is already in it.
        request: The settings that the user gave.
        world: The ranks that share the work.
        dry_run: Do not download the default teacher.
    """
    given, asked = request.values, request.settings
    kind = kind_for(dataset, asked.task)
    _check_request(kind, dataset, request)
    if existing and existing.card.task != kind.name:
        raise NormvitError(f"--out holds a run for {existing.card.task}, not {kind.name}. Choose another.")
    if run and existing:
        rows = world.on_main(lambda: run.read_manifest(dataset.splits.values()))
        data = for_resuming(run, existing, rows, kind, dataset)
    else:
        seen = world.on_main(lambda: seen_images(defaults.with_likely_start(kind, request, dataset), dataset))
        data = splits.for_training(kind, dataset, given.get("val_fraction"), asked.seed, seen)
        require_readable_classes(data.train, data.classes)
    resuming = run is not None and world.on_main(lambda: bool(run.checkpoints.by_step()) or run.has_best())
    earlier = world.on_main(RunFolder(asked.init).open_model) if asked.init and not resuming else None
    most = teacher.most_images(existing.settings if existing else asked, world.device)
    unlabelled = (
        world.on_main(lambda: open_beside(asked.unlabelled, dataset, data, most, asked.strict))
        if asked.unlabelled
        else None
    )
    unlabelled_sha256 = world.on_main(lambda: content_hash(unlabelled)) if unlabelled else None

    def new_settings() -> Settings:
        card, extra = earlier.card if earlier else None, len(unlabelled or ())
        if existing:  # A run resumes with the teacher that it began with, or without, whatever the hub says now.
            name = (asked.teacher or default_teacher.NAME) if existing.settings.fit_teacher else None
        else:
            name = world.on_main(lambda: teacher.to_fit(kind, given, dry_run))
        values = given | world.on_main(lambda: kept_head(kind, asked, card))
        chosen = world.on_main(lambda: defaults.choose(kind, values, dataset, data, world.device, card, extra))
        labelled = len(data.train) + len(data.val)
        return teacher.with_teacher(chosen, name, given, labelled, extra, world.device) if name else chosen

    if run and existing:
        head = {"head": defaults.head_for(kind, asked.head, dataset)} if "head" in given else {}
        settings, card = resume.resumed_settings(run, existing, given | head, new_settings), existing.card
        if unlabelled_sha256 != existing.unlabelled_sha256:
            raise resume.CannotResume(
                f"{run.path} holds a run on other --unlabelled images, and is left as it is. Restore them to resume."
            )
    else:
        settings = new_settings()
        card = world.on_main(lambda: make_card(kind, dataset, settings, data, start_for(settings, earlier)))
    settings, task = defaults.for_this_machine(settings, world.device), task_for(card)
    start = start_taken(existing, settings) if existing and resuming else start_for(settings, earlier)
    config = RunConfig(
        data=str(dataset.root.resolve()),
        recipe=request.recipe,
        requested=given,
        settings=settings,
        card=card,
        start=start.name(),
        earlier_runs=named_runs(settings),
        left_out=list(data.left_out),
        unlabelled_sha256=unlabelled_sha256,
    )
    repeats = world.on_main(lambda: task.repeats(data.train, settings))
    if unlabelled:
        repeats = (np.ones(len(data.train)) if repeats is None else repeats) * (1 + len(unlabelled) / len(data.train))
    job = Job(
        config,
        task,
        start,
        dataset,
        data.train,
        data.val,
        task.samples(data.train, settings, training=True),
        task.samples(data.val, settings, training=False),
        resuming,
        world,
        repeats,
        unlabelled,
    )
    parameters, micro_batch_size = world.on_main(lambda: memory.estimate(job))
    fitted = settings if existing else warm_up.fitted(settings, request, job.sampler.steps_per_epoch)
    held_out = {"val_fraction": data.holdout.fraction} if data.holdout and not existing else {}
    fitted = fitted.model_copy(update={"micro_batch_size": micro_batch_size} | held_out)
    job = dataclasses.replace(job, config=job.config.model_copy(update={"settings": fitted}))
    _print_summary(job, parameters, data.description)
    for line in task.announcements(settings):
        say(line)
    for leak in card.leaks:
        warn(leak)
    return job, data.test


def _check_request(kind: TaskKind, dataset: DataSet, request: Request) -> None:
    """Raise if the settings contradict each other, or belong to another task."""
    asked, default = request.settings, Settings()
    if asked.init and asked.loads_weights:
        raise NormvitError("--init, and --pretrained or --weights, both name the starting weights. Give one.")
    own = kind.implementation().task_settings
    for name in request.values.keys() - own - ({"teacher"} if "fit_teacher" in own else set()):
        users = [other.name for other in TASKS if name in other.implementation().task_settings]
        if users and getattr(asked, name) != getattr(default, name):
            raise NormvitError(
                f"--{name.replace('_', '-')} is for {' and '.join(users)}, and {dataset.name} holds data for "
                f"{kind.name}. Leave it out."
            )
    if papers.is_finetuning(request.recipe) and not asked.starts_trained:
        warn(
            f"the recipe {request.recipe} fine-tunes a trained model; without --init RUN it starts from random weights"
        )


def _print_summary(job: Job, parameters: int, validation: str) -> None:
    settings, card, sampler, world = job.settings, job.task.card, job.sampler, job.world
    arguments = "".join(f", {name}={value}" for name, value in card.arguments.items())
    length = _counted(settings.steps, "step") if settings.steps else _counted(settings.epochs, "epoch")
    classes = f"{_counted(len(card.classes), 'class')}, " if card.classes else ""
    unlabelled = f"{len(job.unlabelled):,} unlabelled, " if job.unlabelled else ""
    say(
        f"data     {job.dataset.layout}: {classes}{_counted(len(job.train), 'training image')}, "
        f"{unlabelled}{len(job.val):,} for validation ({validation})\n"
        f"model    {card.model_name} {job.start.description}, {parameters / 1e6:.1f} M parameters, "
        f"{settings.img_size} px{arguments}\n"
        f"recipe   {job.config.recipe or 'small data'}: {length}, batch {sampler.step_size}, {settings.optimizer}, "
        f"lr {settings.lr:g}, weight decay {settings.weight_decay:g}\n"
        f"device   {world.size} x {world.device.type}, {settings.precision}, {describe_backend(world.device)}, "
        f"{_counted(settings.workers or 0, 'worker')}, {_counted(sampler.accumulation, 'micro-batch')} a step"
    )
    trained = None if job.resuming or not card.head else job.start.trained_head()
    if trained and job.task.takes_class_rows(trained.card):
        say(f"classes  {class_rows.described(card.classes, trained.card.classes)}")
    if settings.fit_teacher:
        size = f" at {settings.teacher_size} px" if settings.teacher_size else ""
        say(f"teacher  a head on {settings.teacher}{size} is fitted first, and kept as teacher/")
    # The bundled weights' tip names DINOv2, which a default classifier has just been offered as its teacher.
    was_offered = (
        "fit_teacher" in job.task.task_settings and settings.pretrained and "model" not in job.config.requested
    )
    has_declined = job.config.requested.get("pretrained") is False
    needs_no_tip = job.resuming or job.config.recipe or settings.fit_teacher or was_offered or has_declined
    if job.start.advice and card.classes and len(job.train) < _MANY_IMAGES and not needs_no_tip:
        say(f"tip      {job.start.advice}")


def _counted(count: int, noun: str) -> str:
    """Return a count and its noun, such as "1 epoch" or "3 classes"."""
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun in ('class', 'micro-batch') else 's'}"
