"""A program that follows a release's docs keeps working: later releases only add to its documented interface."""

import inspect
import json
import re
from pathlib import Path

import pytest
import surface

import normvit

FOLDER = Path(__file__).parent
RELEASES = [json.loads(path.read_text()) for path in sorted(FOLDER.glob("releases/*.json"))]
each_release = pytest.mark.parametrize("released", RELEASES)


@pytest.fixture(scope="module")
def today():
    assert RELEASES
    return surface.describe(normvit.load(FOLDER / "formats/v1/vibid"))


@each_release
def test_names_and_members_stay(today, released):
    for part in ("names", "models", "predictor"):
        assert set(released[part]) - set(today[part]) == set()


@each_release
def test_every_call_still_means_the_same(today, released):
    for name, before in released["signatures"].items():
        now = today["signatures"][name]
        by_position = [p for p in before if p[1].startswith("POSITIONAL")]
        assert now[: len(by_position)] == by_position, name
        assert [p for p in before if p not in now] == [], name
        assert all(p[2] is not None or p[1].startswith("VAR") for p in now if p not in before), name


@each_release
def test_every_command_line_still_means_the_same(today, released):
    for command, before in released["commands"].items():
        now = today["commands"][command]
        for flag, about in before.items():
            assert now[flag] | {"choices": None} == about | {"choices": None}, (command, flag)
            allowed = now[flag]["choices"]
            assert allowed is None or (about["choices"] and set(about["choices"]) <= set(allowed)), (command, flag)
        assert not [flag for flag in now.keys() - before.keys() if now[flag]["required"]], command


@pytest.mark.parametrize("name", surface.public())
def test_each_argument_is_documented(name):
    thing = surface.public()[name]
    text = "\n".join(inspect.getdoc(x) or "" for x in ([thing, thing.__init__] if inspect.isclass(thing) else [thing]))
    entries = re.findall(r"^ {4}([\w*, ]+): \S", text.partition("Args:\n")[2], re.MULTILINE)
    documented = {word for entry in entries for word in re.findall(r"\w+", entry)}
    assert thing.__doc__
    assert {parameter[0] for parameter in surface.parameters(thing)} - {"self"} - documented == set()
