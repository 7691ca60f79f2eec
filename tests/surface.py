"""Describes the documented interface of the installed normvit. Run as a program, it prints the record of a release."""

import argparse
import inspect
import json

import timm

import normvit
from normvit.cli import build_parser
from normvit_runtime.predictor import Predictor

_DOCUMENTED_MEMBERS = ("classes", "embed", "model", "predict", "stream")


def parameters(function):
    """Each one's name, kind and default."""
    found = inspect.signature(function).parameters.values()
    return [[p.name, p.kind.name, None if p.default is p.empty else repr(p.default)] for p in found]


def public():
    """The exported functions and classes, and the methods of what `load` gives."""
    methods = {f"Predictor.{name}": getattr(Predictor, name) for name in ("predict", "stream", "embed")}
    return {name: getattr(normvit, name) for name in normvit.__all__ if name != "NormvitError"} | methods


def _flags(parser):
    flags, places = {}, iter(range(99))
    for action in parser._actions:
        default = None if action.default is argparse.SUPPRESS else action.default
        about = {"nargs": action.nargs, "default": default, "required": action.required}
        about["choices"] = action.choices and list(action.choices)
        flags |= dict.fromkeys(action.option_strings or [f"argument {next(places)}"], about)
    return flags


def describe(predictor=Predictor):
    (commands,) = (action.choices for action in build_parser()._actions if action.choices)
    described = {
        "names": normvit.__all__,
        "models": timm.list_models(["mvformer*", "vibid*"]),
        "predictor": [name for name in _DOCUMENTED_MEMBERS if hasattr(predictor, name)],
        "signatures": {name: parameters(function) for name, function in public().items()},
        "commands": {name: _flags(parser) for name, parser in commands.items()},
    }
    return json.loads(json.dumps(described))


if __name__ == "__main__":
    import pathlib

    print(json.dumps(describe(normvit.load(pathlib.Path(__file__).parent / "formats/v1/vibid"))))
