"""--help states the defaults that runs use."""

import re
import subprocess
import sys

import pytest
from samples import picture
from scenes import DENSE

import normvit
from normvit.recipes.settings import Settings
from normvit.tasks import TASKS

HELP = """
import contextlib, os, sys
from normvit.cli import main
os.environ["COLUMNS"] = "1000"
with contextlib.suppress(SystemExit):
    main([sys.argv[1], "--help"])
assert "torch" not in sys.modules
"""


def stated_defaults(command, task):
    """Each setting's default as text, or None where --help states none."""
    text = subprocess.run([sys.executable, "-c", HELP, command], capture_output=True, text=True, check=True).stdout
    stated = {}
    for entry in text.split("\n  --")[1:]:
        note = re.search(r"\(default: (.*)\)", entry)
        own = note and (re.search(rf"; (\S+) for {task}", note[1]) or re.match("([^;]*)", note[1]))
        stated[re.match(r"[\w-]+", entry)[0].replace("-", "_")] = own and own[1]
    return {name: stated[name] for name in Settings.model_fields}


@pytest.mark.parametrize("task", [kind.name for kind in TASKS])
def test_each_default_that_help_states_is_the_one_that_a_run_uses(task, colours, dense_data, trained, tmp_path):
    rows = [f"{picture(tmp_path / f'{i}.png', seed=i).name},{i % 2},{i % 3 // 2}\n" for i in range(20)]
    (tmp_path / "labels.csv").write_text("file,a,b\n" + "".join(rows))
    data = {"multilabel": tmp_path, "detection": dense_data["mask-rcnn"], "segmentation": dense_data["semantic-fpn"]}
    command, needed = ("pretrain", {"teacher": trained}) if task == "pretraining" else ("train", {"task": task})
    stated = stated_defaults(command, task)
    for given in (needed, needed | {"model": "mvformer_nano"}):
        used = getattr(normvit, command)(data.get(task, colours), None, dry_run=True, **given)
        checked = {
            name: text for name, text in stated.items() if name in used.keys() - given and text != "chosen for you"
        }
        assert len(checked) > 40
        for name, text in checked.items():
            value = used[name]
            assert not value if text is None else text in (str(value), str(value).removesuffix(".0")), name


@pytest.mark.parametrize("head", ["retinanet", "semantic-fpn"])
def test_a_dense_model_says_that_it_fits_images_and_a_classifier_from_it_crops(head, colours, dense_data, tmp_path):
    normvit.train(dense_data[head], tmp_path, **DENSE | {"head": head, "epochs": 1})
    assert normvit.load(tmp_path).task.card.preprocessing.resize == "fit"
    assert normvit.train(colours, init=tmp_path, dry_run=True)["resize"] == "crop"
