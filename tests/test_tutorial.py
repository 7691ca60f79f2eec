"""The tutorial's commands work as written, and the links that MkDocs does not check lead somewhere."""

import csv
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import normvit.cli
import normvit_runtime.cli

ROOT = Path(__file__).parent.parent
PROGRAMS = {"normvit": normvit.cli.main, "normvit-predict": normvit_runtime.cli.main}
FLOWERS = {"daisy": (230, 230, 210), "rose": (200, 30, 50), "tulip": (60, 40, 200)}


def save_photo(path, colour, seed):
    """Blotches of a colour, so that no two photos count as copies."""
    path.parent.mkdir(parents=True, exist_ok=True)
    blotches = np.random.default_rng(seed).normal(colour, 20, (8, 8, 3)).clip(0, 255).astype(np.uint8)
    Image.fromarray(blotches).resize((64, 64)).save(path)


def test_the_tutorial_takes_photos_to_a_shipped_model(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for number, (name, colour) in enumerate(FLOWERS.items()):
        for index in range(5):
            save_photo(Path("photos", name, f"{index}.jpg"), colour, seed=10 * number + index)
    save_photo(Path("new/garden.jpg"), FLOWERS["rose"], seed=99)

    tutorial, printed = (ROOT / "docs/tutorial.md").read_text("utf-8"), {}
    for language, block in re.findall(r"^```(sh|python)\n(.*?)^```", tutorial, re.MULTILINE | re.DOTALL):
        if language == "python":
            exec(block, {})
            printed["python"] = capsys.readouterr().out
            continue
        for program, *arguments in (shlex.split(line, comments=True) for line in block.splitlines()):
            if program != "pip":
                status = PROGRAMS[program](arguments)
                printed[program], errors = capsys.readouterr()
                assert status == 0, errors

    mentioned = re.findall(r"`(runs/[\w./]+)`", tutorial)
    assert mentioned
    assert [path for path in mentioned if not Path(path).exists()] == []
    with open("predictions.csv", encoding="utf-8-sig") as table:
        assert [row["label"] for row in csv.DictReader(table)] == ["rose"]
    assert printed["normvit-predict"].split()[1] == "rose"
    assert printed["python"].split()[1] == "rose"


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("name", ["README.md", "runtime/README.md"])
def test_the_readmes_links_resolve(name):
    readme = ROOT / name
    links = [link for link in re.findall(r"\]\((.+?)\)", readme.read_text("utf-8")) if "://" not in link]
    assert links
    for link in links:
        path, _, anchor = link.partition("#")
        target = readme.parent / path if path else readme
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link
