"""Writes one HTML page about a run."""

import os
from pathlib import Path

from normvit.engine.world import World
from normvit.planning import evaluation
from normvit.reporting import page, run_sections
from normvit.runs import saved_model
from normvit.runs.folder import RunFolder
from normvit.runs.scores import Scores
from normvit.serving.loading import load_run
from normvit.serving.predictor import TorchPredictor
from normvit.serving.scoring import score_predictor
from normvit.tasks.task import ScoredImages
from normvit_runtime.console import say, warn
from normvit_runtime.errors import NormvitError
from normvit_runtime.files.outputs import OutputFile, OutputFolder
from normvit_runtime.loading import is_exported

Location = str | os.PathLike[str]


def report(run: Location, out: Location | None = None, *, data: Location | None = None, device: str = "auto") -> str:
    """Score a run's best model on validation images, write an HTML page, and return its path.

    Args:
        run: A run folder, or its `best/` or `teacher/` folder.
        out: The page to write, or a folder for it. By default report.html in the run.
        data: The data set, by default the run's own. Where that is gone, the page has what the run folder knows.
        device: auto, cpu, cuda, cuda:N or mps.
    """
    if is_exported(run):
        raise NormvitError(f"{run} has no history to report. Give the run folder that it came from.")
    if RunFolder(run).is_bundled_detector:
        raise NormvitError(
            f"The bundled detector has no history to report. Score it with `normvit evaluate {run} DATA`."
        )
    folder, model = RunFolder(run), load_run(run, device=device)
    whole, task = folder.whole(), model.task
    # The teacher shares the run's data, but has its own page, and no part in the student's history or settings.
    own = None if whole and folder.path.resolve() == whole.teacher.resolve() else whole
    file = _page_file(Path(out).expanduser() if out is not None else (own or folder).path)
    try:
        task.pipeline.check_can_predict()
        dataset = evaluation.open_for(task, folder.data() if data is None else data)
        images, split = evaluation.for_evaluation(dataset, task.card, None, folder)
    except NormvitError as error:
        if data is not None:
            raise
        warn(f"the report has no confusion matrix or examples. {error}")
        best = saved_model.read_scores(own.best if own else folder.path)
        scores, origin, examples = best.scores if best else None, "validation images, as scored in training", []
    else:
        say(f"scoring {len(images):,} images")
        scored = score_predictor(model, images, World(model.device))
        scores, origin = scored.scores, f"images of {Path(dataset.name).resolve().name} ({split})"
        examples = task.report_sections(ScoredImages(images, scored.outcomes, model.prediction_for))
    sections = [*run_sections.models(whole), *run_sections.learning_curves(own, task.metric), *examples]
    sections += [*run_sections.classes(scores), *run_sections.norm_views(model.model)]
    sections += run_sections.settings(own, task.card)
    figures = {name: f"{value:.1%}" for name, value in scores.figures.items()} if scores else {}
    text = page.render((own or folder).path.resolve().name, _about(model, scores, origin), figures, sections)
    return file.write(text.encode())


def _page_file(path: Path) -> OutputFile:
    """Return the file to write. In a folder it is report.html, or report-2.html if that one must be kept."""
    is_folder = path.is_dir() or not path.suffix
    return OutputFile(path / OutputFolder(path).free_name("report.html") if is_folder else path)


def _about(model: TorchPredictor, scores: Scores | None, origin: str) -> str:
    card, parameters = model.task.card, sum(p.numel() for p in model.model.parameters())
    about = f"{card.model_name}, {parameters / 1e6:.1f} M parameters, {card.preprocessing.size} px"
    about += f", {len(card.classes):,} classes." if card.classes else "."
    about += "".join(f" Warning: {leak}." for leak in card.leaks)
    if scores is None:
        return about
    skipped = f" {scores.skipped:,} more could not be read." if scores.skipped else ""
    return f"{about} On {scores.count:,} {origin}.{skipped}"
