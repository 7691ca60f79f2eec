"""Runs one of the papers' ablation studies on the user's data, over several seeds."""

import hashlib
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from normvit import host
from normvit.data.opening.layouts import require_no_faults
from normvit.data.splits.manifest import rows_of
from normvit.engine.world import was_launched
from normvit.errors import Diverged
from normvit.planning.opening import inspect_for, read_options_from
from normvit.plots import curves
from normvit.plots.style import png
from normvit.recipes.request import Request, gather
from normvit.recipes.settings import MACHINE, validated
from normvit.recipes.studies import STUDIES, Variant
from normvit.reporting.study import summarize
from normvit.runs.folder import RunFolder
from normvit.runs.study import UNSTORED, StudyRecord, StudyRun, read_record
from normvit.tasks import task_for
from normvit.workflows.train import Location, train
from normvit_runtime.console import say, warn
from normvit_runtime.errors import NormvitError, suggestion
from normvit_runtime.files import atomic
from normvit_runtime.files.outputs import OutputFolder

# Fixed as in the papers, since `train` would otherwise choose them from the data.
_AS_THE_PAPERS = {"optimizer": "adamw", "balance": None, "resize": "crop", "teacher": None}


def ablate(
    study: str,
    data: Location,
    out: Location,
    *,
    seeds: int = 3,
    variants: Sequence[str] | None = None,
    results: Location | None = None,
    recipe: str | None = None,
    config: Location | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Train each variant of a paper's ablation study with each seed, and compare the variants seed by seed.

    A score is the last epoch's, not the best one's, so that nothing is selected on the validation images.

    Args:
        study: The study's name; `normvit ablate --help` lists them.
        data: The data set.
        out: The folder for the runs, results.json and loss.png. What is there resumes.
        seeds: Runs of each variant.
        variants: The names of the variants to train, if not all.
        results: The results file, if not results.json in `out`. One that exists gives the settings, and the runs
            that it holds are not trained again.
        recipe: As for `train`.
        config: As for `train`.
        **settings: As for `train`.

    Returns:
        The content of the results file.
    """
    request = gather(recipe, config, settings)
    chosen = _choose(study, variants, seeds, request.values)
    path = Path(Path(out, "results.json") if results is None else results).expanduser()
    record = read_record(path, study)
    if record.settings:
        _check_settings(record, request, path)
    fingerprint = _fingerprint(data, record.settings or request.values)
    if record.data_sha256 not in ("", fingerprint):
        raise NormvitError(
            f"{path} holds runs on other images or labels than those in {data}. Give the same data, or begin a new "
            "study with another --out and --results."
        )
    record.data_sha256 = fingerprint
    say(f"continuing the {len(record.runs):,} run(s) in {path}" if record.runs else f"starting a new study in {path}")
    flags = settings | {"recipe": recipe, "config": config}
    record.settings = record.settings or _resolve(study, chosen[0], data, out, request, flags)
    shared = record.recipe() | {name: value for name, value in request.values.items() if name in MACHINE}
    summary, plot = _save(record, chosen, seeds, path, out)
    # Seed by seed, so that a study that is stopped early has pairs to compare.
    for seed in range(shared["seed"], shared["seed"] + seeds):
        for variant in chosen:
            if not record.has_run(variant.name, seed):
                say(f"\n{variant.name}, seed {seed}")
                own = _variant_settings(variant, shared["model_args"]) | {"seed": seed, "recipe": request.recipe}
                _train(record, variant.name, data, _folder(out, variant, seed), shared | own)
                summary, plot = _save(record, chosen, seeds, path, out)
    say(f"\nwrote {path} and {plot}")
    return summary


def _save(
    record: StudyRecord, variants: list[Variant], seeds: int, path: Path, out: Location
) -> tuple[dict[str, Any], str]:
    """Update the results file and the plot, and return the results and the plot's path.

    The file is read again, to keep the user's notes in it, and the runs of a command that trains other variants.
    """
    stored, recipe = read_record(path, record.study), {"settings", "data_sha256"}
    if stored.runs and stored.model_dump(include=recipe) != record.model_dump(mode="json", include=recipe):
        raise NormvitError(f"{path} now holds runs with other settings or data. Give another --results.")
    record.runs = stored.runs + [run for run in record.runs if not stored.has_run(run.variant, run.seed)]
    summary = summarize(record, [variant.name for variant in variants], seeds)
    summary |= {key: value for key, value in stored.model_dump().items() if key not in summary}
    atomic.write_json(path.resolve(), summary)
    folder = OutputFolder(out)
    return summary, folder.write(folder.free_name("loss.png"), png(curves.study(summary)))


def _choose(name: str, variants: Sequence[str] | None, seeds: int, asked: dict[str, Any]) -> list[Variant]:
    """Check the arguments, and return the variants to train."""
    if name not in STUDIES:
        raise NormvitError(f"There is no study {name!r}.{suggestion(name, STUDIES)} Choose from {', '.join(STUDIES)}.")
    if seeds < 1:
        raise NormvitError("--seeds must be at least 1.")
    if was_launched():
        raise NormvitError("ablate starts a job for each run itself. Use --devices N instead of torchrun.")
    if asked.get("unlabelled"):
        raise NormvitError("A study's results are tied to one labelled data set. Leave out --unlabelled.")
    study = STUDIES[name]
    known = {variant.name: variant for variant in study.variants}
    if unknown := [variant for variant in variants or () if variant not in known]:
        raise NormvitError(f"The study {name} has no variant {unknown[0]!r}. Choose from {', '.join(known)}.")
    if study.family and "model" in asked and not asked["model"].startswith(f"{study.family}_"):
        raise NormvitError(f"The study {name} needs a {study.family} model, not {asked['model']}.")
    if fixed := sorted(asked.keys() & study.variants[0].settings.keys()):
        raise NormvitError(f"The study {name} sets {' and '.join(fixed)} for each variant. Leave that out.")
    return [known[variant] for variant in variants or known]


def _resolve(
    study: str, first: Variant, data: Location, out: Location, request: Request, flags: dict[str, Any]
) -> dict[str, Any]:
    """Return the settings for all variants: those that were asked for, and what `train` chooses for the first."""
    own = _AS_THE_PAPERS | ({"model": f"{family}_nano"} if (family := STUDIES[study].family) else {})
    own = {name: request.values.get(name, value) for name, value in own.items()}
    run, apart = _folder(out, first, request.settings.seed), _variant_settings(first, request.settings.model_args)
    resolved = validated(train(data, run.path, dry_run=True, **flags | own | apart))
    picked = resolved.model_dump(exclude_defaults=True, exclude={*UNSTORED, *apart, "val_fraction"})
    return picked | own | _stated(request)


def _stated(request: Request) -> dict[str, Any]:
    """Return the settings that are used exactly as asked. A recipe's warm-up is fitted to the run's length."""
    fitted = () if request.sets_warm_up else ("warmup_epochs", "warmup_steps")
    return {name: value for name, value in request.values.items() if name not in (*MACHINE, *fitted)}


def _check_settings(record: StudyRecord, request: Request, path: Path) -> None:
    stored = validated(record.settings).model_dump()
    changes = [
        f"\n  {name}: {stored[name]!r} in the study, {value!r} now"
        for name, value in _stated(request).items()
        if value != stored[name]
    ]
    if changes:
        raise NormvitError(
            f"{path} holds runs with other settings:{''.join(changes)}\n"
            "Leave these out to continue it, or begin a new study with another --out and --results."
        )


def _fingerprint(data: Location, settings: dict[str, Any]) -> str:
    """Return a hash of the data set that does not depend on where it is kept, or on a seed's held-out images."""
    dataset = require_no_faults(inspect_for(data, settings.get("task"), read_options_from(settings)))
    rows = [row for name in sorted(dataset.splits) for row in rows_of(name, dataset.splits[name], dataset.classes)]
    return hashlib.sha256(json.dumps(rows).encode()).hexdigest()


def _folder(out: Location, variant: Variant, seed: int) -> RunFolder:
    return RunFolder(os.path.join(out, variant.name, f"seed-{seed}"))


def _variant_settings(variant: Variant, model_args: dict[str, Any]) -> dict[str, Any]:
    """Return the settings that set a variant apart from the others."""
    return {**variant.settings, "model_args": model_args | variant.model_args}


def _train(record: StudyRecord, variant: str, data: Location, run: RunFolder, settings: dict[str, Any]) -> None:
    """Train one run, or finish it, and add it to the record."""
    is_resumed, diverged, started = run.config.exists(), False, sum(os.times()[:4])
    try:
        train(data, run.path, **settings)
    except Diverged as error:
        warn(str(error))
        diverged = True
    config, history = run.read_config(), run.read_metrics()
    record.metric = task_for(config.card).metric
    finished = StudyRun(
        variant=variant,
        seed=settings["seed"],
        score=None if diverged else history[-1][record.metric],
        cpu_seconds=None if is_resumed else round(sum(os.times()[:4]) - started, 1),
        cpu=host.cpu_name(),
        precision=config.settings.precision,
        curve=[{key: row[key] for key in ("epoch", "loss", record.metric)} for row in history],
    )
    record.runs.append(finished)
    if finished.score is not None:
        say(f"the study counts the last epoch: {record.metric} {finished.score:.4f}")
