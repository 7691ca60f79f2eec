"""List the models and recipes, or search timm's models."""

import argparse
import textwrap

from normvit.cli import options
from normvit.cli.output import show, show_json
from normvit.recipes.papers import RECIPES
from normvit_runtime.console import table
from normvit_runtime.errors import NormvitError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("pattern", nargs="?", metavar="PATTERN", help="list timm's models whose names hold this")
    options.add_json(parser, "a JSON list")


def run(arguments: argparse.Namespace) -> None:
    from normvit.workflows.models import own_models, search

    if arguments.pattern:
        names = search(arguments.pattern)
        if not names:
            raise NormvitError(f"No model's name holds {arguments.pattern!r}. Try a shorter pattern.")
        show_json([{"name": name} for name in names]) if arguments.json else show("\n".join(names))
    elif arguments.json:
        show_json(own_models())
    else:
        rows = [
            (m["name"], f"{m['parameters'] / 1e6:.1f}", f"{m['macs'] / 1e9:.2f}", m["paper_top1"] or "-")
            for m in own_models()
        ]
        show(table([("model", "M parameters", "GMACs at 224 px", "the paper's top-1"), *rows]))
        show("\n" + textwrap.fill(f"Recipes: {', '.join(RECIPES)}", 100))
        show("\n`train --model` also takes any timm model; `normvit models PATTERN` searches them.")
