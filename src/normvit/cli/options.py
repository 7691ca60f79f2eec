"""Arguments that several commands share."""

import argparse
import json
import typing
from typing import Any

from normvit.recipes.settings import Settings, group_of
from normvit.tasks import TASKS, pretraining
from normvit_runtime.cli import add_model_options

_TITLES = {
    "model": "model",
    "data": "data and augmentation",
    "schedule": "schedule",
    "machine": "machine (these may change when a run resumes)",
}


def add_json(parser: argparse.ArgumentParser, what: str = "one JSON object") -> None:
    parser.add_argument("--json", action="store_true", help=f"print {what}")


def add_model_use(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of a command that runs a trained model."""
    parser.add_argument("run", metavar="RUN", help="a run folder, its best/ or teacher/, a .nvt or .onnx file, or coco")
    parser.add_argument("--last", action="store_true", help="use the last checkpoint instead of the best model")
    parser.add_argument("--device", default="auto", help="auto, cpu, cuda, cuda:N or mps")
    parser.add_argument(
        "--precision", choices=("fp32", "bf16", "int8"), default="fp32", help="bf16 and int8 are faster, on a CPU"
    )
    add_model_options(parser)


def given_sizes(arguments: argparse.Namespace) -> dict[str, Any]:
    """Return the values of --img-size, --tile, --max-objects and --nms-iou."""
    return {name: getattr(arguments, name) for name in ("img_size", "tile", "max_objects", "nms_iou")}


READ_OPTIONS = ("format", "path_column", "label_column", "encoding", "ignore_index")


def add_read_options(parser: argparse.ArgumentParser, *more: str) -> None:
    """Add the flags that say how a data set is read, and the text settings named in `more`."""
    group = parser.add_argument_group("how the data is read")
    for name in READ_OPTIONS + more:
        kind, metavar = (int, "N") if name == "ignore_index" else (str, "NAME")
        flag, text = f"--{name.replace('_', '-')}", Settings.model_fields[name].description
        group.add_argument(flag, type=kind, metavar=metavar, help=text)


def add_run(parser: argparse.ArgumentParser, labelled: bool = True) -> None:
    """Add the arguments of `train`, or with `labelled` off, those of `pretrain`."""
    parser.add_argument("--out", metavar="RUN", help="where to write the run")
    parser.add_argument("--dry-run", action="store_true", help="print the resolved settings as JSON and stop")
    add_json(parser, "the best model's figures as one JSON object")
    add_settings(parser, labelled)


def add_settings(parser: argparse.ArgumentParser, labelled: bool = True) -> None:
    """Add a flag for each setting. Values stay text here, so that `Settings` validates them."""
    parser.add_argument("--recipe", metavar="NAME", help="a paper's recipe; `normvit models` lists them")
    parser.add_argument("--config", metavar="FILE", help="a TOML file of settings; flags override it")
    groups = {key: parser.add_argument_group(title) for key, title in _TITLES.items()}
    for name, field in Settings.model_fields.items():
        note = _default_note(name, labelled)
        options: dict[str, Any] = {"default": argparse.SUPPRESS, "help": f"{field.description}{note}"}
        kinds = typing.get_args(field.annotation) or (field.annotation,)
        literal = next((k for k in (field.annotation, *kinds) if typing.get_origin(k) is typing.Literal), None)
        if field.annotation is bool:
            options["action"] = argparse.BooleanOptionalAction
        elif field.annotation == list[str]:
            options |= {"nargs": "+", "action": "extend", "metavar": "DIR"}
        elif typing.get_origin(field.annotation) in (dict, list):
            options |= {"type": _json, "metavar": "JSON"}
        elif literal:
            options["metavar"] = "|".join(typing.get_args(literal))
        else:
            options["metavar"] = {int: "N", float: "X"}.get(kinds[0], "TEXT")
        groups[group_of(name)].add_argument(f"--{name.replace('_', '-')}", **options)


def _default_note(name: str, labelled: bool) -> str:
    """Return the "(default: ...)" that --help shows for a setting: of `train` if `labelled`, else of `pretrain`."""
    kinds = [kind for kind in TASKS if (kind is not pretraining.KIND) == labelled]
    if any(name in kind.defaults.chosen for kind in kinds):
        return " (default: chosen for you)"
    values = {kind.name: kind.defaults.fixed.get(name, Settings.model_fields[name].default) for kind in kinds}
    usual = values[kinds[0].name]
    others = "".join(f"; {value} for {task}" for task, value in values.items() if value != usual)
    return "" if not others and (usual in (None, {}, []) or usual is False) else f" (default: {usual}{others})"


def given_settings(arguments: argparse.Namespace) -> dict[str, Any]:
    """Return the settings that were given on the command line, with `recipe` and `config`."""
    given = {name: value for name, value in vars(arguments).items() if name in Settings.model_fields}
    return given | {"recipe": arguments.recipe, "config": arguments.config}


def _json(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"not JSON ({error}); quote it like '{{\"stem_stride\": 2}}'") from None
