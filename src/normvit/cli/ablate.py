"""Run one of the papers' ablation studies on your images."""

import argparse

from normvit.cli import options
from normvit.cli.output import show, show_json
from normvit.recipes.studies import STUDIES
from normvit_runtime.console import table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "normvit ablate STUDY DATA --out DIR [--seeds N] [train's options]"
    parser.add_argument("study", metavar="STUDY", help=", ".join(STUDIES))
    parser.add_argument("data", metavar="DATA", help="the folder of labelled images")
    parser.add_argument("--out", metavar="DIR", required=True, help="where to write the runs and the results")
    parser.add_argument("--seeds", type=int, default=3, metavar="N", help="runs of each variant (default: 3)")
    options.add_json(parser)
    options.add_settings(parser)


def run(arguments: argparse.Namespace) -> None:
    from normvit.engine.machine import keep_freed_memory
    from normvit.workflows.ablate import ablate

    keep_freed_memory()
    settings = options.given_settings(arguments)
    results = ablate(arguments.study, arguments.data, arguments.out, seeds=arguments.seeds, **settings)
    if arguments.json:
        show_json(results)
        return
    rows = [
        (row["variant"], _percent(row["mean"]), _percent(row["std"]), row["diverged"], row["paper_top1"] or "-")
        for row in results["rows"]
    ]
    show(f"{results['title']}\n{results['model']}, last epoch, {results['seeds']} seeds")
    paper = f"the paper's top-1 ({results['paper_model']}, ImageNet)"
    show(table([("variant", f"mean {results['metric']} %", "std", "diverged", paper), *rows]))


def _percent(value: float | None) -> str:
    return "-" if value is None else f"{100 * value:.1f}"
