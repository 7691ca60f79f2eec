"""Compares a study's variants seed by seed, and judges the paper's claims."""

import statistics
from collections.abc import Sequence
from typing import Any

from scipy import stats

from normvit.recipes.studies import STUDIES, Variant
from normvit.runs.study import StudyRecord


def summarize(record: StudyRecord, variants: Sequence[str], seeds: int) -> dict[str, Any]:
    """Return an ablation study's results: each variant's scores, mean and spread, and checks of the paper's claims."""
    study, shown = STUDIES[record.study], {*variants, *(run.variant for run in record.runs)}
    named = {variant.name: variant for variant in study.variants if variant.name in shown}
    rows = []
    for name, variant in named.items():
        scores, baseline = list(_scores(record, name).values()), named.get(study.baselines.get(name, ""))
        rows.append(
            {
                "variant": name,
                "scores": scores,
                "mean": statistics.mean(scores) if scores else None,
                "std": statistics.stdev(scores) if len(scores) > 1 else None,
                "diverged": _count_diverged(record, name),
                "paper_top1": variant.paper_top1,
                "difference": _difference(record, variant, baseline) if baseline else None,
            }
        )
    claims = [_claim(record, named[better], named[worse]) for better, worse in study.claims if {better, worse} <= shown]
    return {
        "study": record.study,
        "title": study.title,
        "model": record.settings.get("model"),
        "paper_model": study.paper_model,
        "seeds": max(seeds, len({run.seed for run in record.runs})),
        "rows": rows,
        "claims": claims,
    } | record.model_dump(include=set(StudyRecord.model_fields))


def _scores(record: StudyRecord, variant: str) -> dict[int, float]:
    return {run.seed: run.score for run in record.runs if run.variant == variant and run.score is not None}


def _count_diverged(record: StudyRecord, variant: str) -> int:
    return sum(run.variant == variant and run.score is None for run in record.runs)


def _difference(record: StudyRecord, variant: Variant, baseline: Variant) -> dict[str, Any]:
    """Return a variant's mean score minus the baseline's over shared seeds, its 95% interval, and the paper's gap."""
    ours, theirs = _scores(record, variant.name), _scores(record, baseline.name)
    gaps = [ours[seed] - theirs[seed] for seed in ours if seed in theirs]
    mean, interval, paper = statistics.mean(gaps) if gaps else None, None, None
    # Equal gaps come of few validation images, and their interval of no width would claim certainty.
    if gaps and max(gaps) - min(gaps) > 1e-9:
        interval = [float(end) for end in stats.t.interval(0.95, len(gaps) - 1, mean, stats.sem(gaps))]
    if variant.paper_top1 is not None and baseline.paper_top1 is not None:
        paper = round(variant.paper_top1 - baseline.paper_top1, 2)
    return {"from": baseline.name, "pairs": len(gaps), "mean": mean, "interval": interval, "paper_top1": paper}


def _claim(record: StudyRecord, better: Variant, worse: Variant) -> dict[str, Any]:
    difference = _difference(record, better, worse)
    low, high = difference["interval"] or (0, 0)
    diverged = {variant.name: _count_diverged(record, variant.name) for variant in (better, worse)}
    # The interval leaves out the seeds that diverged, so it flatters the variant that did so more often.
    excess = diverged[better.name] - diverged[worse.name]
    verdict = "supports" if low > 0 >= excess else "contradicts" if high < 0 <= excess else "cannot tell"
    opening = "cannot tell whether" if verdict == "cannot tell" else f"{verdict} the claim that"
    pairs = difference["pairs"]
    evidence = f"{points(difference)} over {pairs} seed{'s' * (pairs > 1)}" if pairs else "no seed has finished both"
    if pairs and not difference["interval"]:
        evidence += ", which gives no interval" if pairs == 1 else ", whose equal differences give no interval"
    evidence += "".join(f"; {name} diverged in {count}" for name, count in diverged.items() if count)
    text = f"The study {opening} {better.name} beats {worse.name}: {evidence}."
    return {"variant": better.name, "difference": difference, "verdict": verdict, "text": text}


def points(difference: dict[str, Any]) -> str:
    """Return a difference and its interval in percentage points, such as "+1.20 (+0.45 to +1.95)"."""
    interval = " to ".join(f"{100 * end:+.2f}" for end in difference["interval"] or ())
    return f"{100 * difference['mean']:+.2f}" + (interval and f" ({interval})") if difference["pairs"] else "-"


def table_rows(results: dict[str, Any]) -> list[list[str]]:
    """Return the table of a summary as text, headings first."""
    headings = ["variant", "against", "seeds", "diverged", f"{results['metric']} %", "std", "difference (95% interval)"]
    table = [[*headings, "paper's difference", "paper's top-1"]]
    for row in results["rows"]:
        gap = row["difference"] or {"from": "-", "pairs": 0, "interval": None, "paper_top1": None}
        counts = [row["variant"], gap["from"], str(len(row["scores"])), str(row["diverged"])]
        scores = ["-" if row[key] is None else f"{100 * row[key]:.2f}" for key in ("mean", "std")]
        paper = "-" if gap["paper_top1"] is None else f"{gap['paper_top1']:+.2f}"
        table.append([*counts, *scores, points(gap), paper, str(row["paper_top1"] or "-")])
    return table
