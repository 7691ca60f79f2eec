"""Say what a data set holds and what is wrong with it."""

import argparse
from typing import Any

from normvit.cli import options
from normvit.cli.output import show, show_json
from normvit_runtime.console import printable, some_of, table
from normvit_runtime.errors import NormvitError

_MOST_SHOWN = 50


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", help="a folder, an archive or a label file")
    parser.add_argument("--out", metavar="DIR", default="runs/check", help="for the sheet of samples (%(default)s)")
    parser.add_argument("--task", metavar="NAME", help="what the data is for, where it allows more than one task")
    parser.add_argument("--strict", action="store_true", help="fail on a wrong label, a bad file or a duplicate")
    options.add_json(parser)
    options.add_read_options(parser, "group_column")


def run(arguments: argparse.Namespace) -> None:
    from normvit.workflows.check import check

    names = ("out", "task", "group_column", *options.READ_OPTIONS)
    found = check(arguments.data, **{name: getattr(arguments, name) for name in names})
    (show_json if arguments.json else _show)(found)
    if arguments.strict and (problems := sum(len(found[key]) for key in ("faults", "unreadable", "duplicates"))):
        raise NormvitError(f"{arguments.data} has {problems:,} problem(s). Mend them, or leave out --strict.")


def _show(found: dict[str, Any]) -> None:
    splits = found["splits"]
    show(printable(f"{found['layout']}, for {found['task']}: {len(found['classes']):,} classes"))
    show(printable(f"read as --format {found['format']}, from {found['evidence']}"))
    unused = ", ".join(f"{count:,} {kind}" for kind, count in found["unused"].items())
    show(printable(f"files left unused: {unused or 'none'}"))
    show(", ".join(f"{name} {split['images']:,} images" for name, split in splits.items()))
    for side, spread in found["sizes"].items():
        show(f"{side} {spread['min']:,} to {spread['max']:,} px, median {spread['median']:,}")
    rows = [(name, *(f"{split['counts'][name]:,}" for split in splits.values())) for name in found["classes"]]
    show("\n" + table([(f"{found['unit']} of", *splits), *rows]))
    sections = {
        "Wrong labels, which stop training": found["faults"],
        "Unreadable, and so skipped": found["unreadable"],
        "The same image in several splits or classes": [" = ".join(m["path"] for m in g) for g in found["duplicates"]],
        "Classes missing from a split": [
            f"{name}: {some_of(absent)}" for name, absent in found["missing_classes"].items()
        ],
        "Notes": found["notes"],
    }
    for title, lines in sections.items():
        if lines:
            rest = [f"and {len(lines) - _MOST_SHOWN:,} more; --json lists them"] * (len(lines) > _MOST_SHOWN)
            show(printable("\n  ".join([f"\n{title} ({len(lines):,})", *lines[:_MOST_SHOWN], *rest])))
    if not any(sections.values()):
        show("\nNothing is wrong.")
    if found["sheet"]:
        show(f"\nLabelled samples: {found['sheet']}")
