"""Run one of the papers' ablation studies on your images."""

import argparse

from normvit.cli import options
from normvit.cli.output import show, show_json
from normvit.recipes.studies import STUDIES
from normvit_runtime.console import table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "normvit ablate STUDY DATA --out DIR [--seeds N] [--variants A,B] [--results FILE] [train's options]"
    parser.add_argument("study", metavar="STUDY", help=", ".join(STUDIES))
    parser.add_argument("data", metavar="DATA", help="the folder of labelled images")
    parser.add_argument("--out", metavar="DIR", required=True, help="where to write the runs and the results")
    parser.add_argument("--seeds", type=int, default=3, metavar="N", help="runs of each variant (default: 3)")
    parser.add_argument("--variants", type=lambda text: text.split(","), metavar="A,B", help="train only these")
    parser.add_argument("--results", metavar="FILE", help="the results file to continue (default: DIR/results.json)")
    options.add_json(parser)
    options.add_settings(parser)


def run(arguments: argparse.Namespace) -> None:
    from normvit.engine.machine import keep_freed_memory
    from normvit.reporting.study import table_rows
    from normvit.workflows.ablate import ablate

    keep_freed_memory()
    own = {name: getattr(arguments, name) for name in ("study", "data", "out", "seeds", "variants", "results")}
    results = ablate(**own, **options.given_settings(arguments))
    if arguments.json:
        show_json(results)
        return
    show(f"{results['title']}\nOurs: {results['model'] or 'each model'} at its last epoch.")
    show(f"The paper's: {results['paper_model']} on ImageNet.\n\n{table(table_rows(results), left=2)}\n")
    show("\n".join(claim["text"] for claim in results["claims"]))
