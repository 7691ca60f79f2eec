"""Runs one of the papers' ablation studies on the user's data, over several seeds."""

import os
import statistics
from pathlib import Path
from typing import Any

from normvit.engine.world import was_launched
from normvit.errors import Diverged
from normvit.plots import curves
from normvit.plots.style import png
from normvit.recipes.request import gather
from normvit.recipes.studies import STUDIES, Variant
from normvit.runs.folder import RunFolder
from normvit.tasks import task_for
from normvit.workflows.train import Location, train
from normvit_runtime.console import say, warn
from normvit_runtime.errors import NormvitError, suggestion
from normvit_runtime.files import atomic

# `train` would choose these from the data.
_AS_THE_PAPERS = {"optimizer": "adamw", "balance": None, "resize": "crop"}


def ablate(
    study: str,
    data: Location,
    out: Location,
    *,
    seeds: int = 3,
    recipe: str | None = None,
    config: Location | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Train each variant of a paper's ablation study with each seed, and write results.json and loss.png.

    A score is the last epoch's, not the best one's, so that nothing is selected on the validation images.

    Args:
        study: The study's name; `normvit ablate --help` lists them.
        data: The data set.
        out: The folder for the runs and the results. What is there resumes.
        seeds: Runs of each variant.
        recipe: As for `train`.
        config: As for `train`.
        **settings: As for `train`.
    """
    if study not in STUDIES:
        raise NormvitError(
            f"There is no study {study!r}.{suggestion(study, STUDIES)} Choose from {', '.join(STUDIES)}."
        )
    if seeds < 1:
        raise NormvitError("--seeds must be at least 1.")
    if was_launched():
        raise NormvitError("ablate starts a job for each run itself. Use --devices N instead of torchrun.")
    chosen, asked = STUDIES[study], gather(recipe, config, settings).values
    model, first_seed = asked.get("model", f"{chosen.family}_nano"), asked.get("seed", 0)
    if not model.startswith(f"{chosen.family}_"):
        raise NormvitError(f"The study {study} needs a {chosen.family} model, not {model}.")
    histories: dict[str, list[list[dict[str, Any]]]] = {variant.name: [] for variant in chosen.variants}
    metric = ""
    # Seed by seed, so that a study that is stopped early has covered every variant.
    for seed in range(first_seed, first_seed + seeds):
        for variant in chosen.variants:
            run = RunFolder(os.path.join(out, variant.name, f"seed-{seed}"))
            say(f"\n{variant.name}, seed {seed}")
            own = {"model": model, "seed": seed, "model_args": asked.get("model_args", {}) | variant.model_args}
            own |= {name: asked.get(name, value) for name, value in _AS_THE_PAPERS.items()}
            try:
                train(data, run.path, recipe=recipe, config=config, **(settings | own))
            except Diverged as error:
                warn(str(error))
                continue
            histories[variant.name].append(run.read_metrics())
            metric = task_for(run.read_config().card).metric
    rows = [_row(variant, histories[variant.name], metric, seeds) for variant in chosen.variants]
    report = {"study": study, "title": chosen.title, "model": model, "paper_model": chosen.paper_model}
    results = report | {"metric": metric, "seeds": seeds, "rows": rows}
    atomic.write_json(Path(out, "results.json").expanduser(), results)
    atomic.write_bytes(
        Path(out, "loss.png").expanduser(), png(curves.compare(histories, metric, f"{chosen.title} ({model})"))
    )
    say(f"\nwrote results.json and loss.png in {out}")
    return results


def _row(variant: Variant, histories: list[list[dict[str, Any]]], metric: str, seeds: int) -> dict[str, Any]:
    scores = [history[-1][metric] for history in histories]
    return {
        "variant": variant.name,
        "scores": scores,
        "mean": statistics.mean(scores) if scores else None,
        "std": statistics.stdev(scores) if len(scores) > 1 else None,
        "diverged": seeds - len(scores),
        "paper_top1": variant.paper_top1,
    }
