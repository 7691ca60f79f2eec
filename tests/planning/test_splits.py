import gzip
import json

from samples import TINY, class_folders, stopped

import normvit
from normvit.data.opening.layouts import open_dataset
from normvit.planning import splits
from normvit.runs.folder import RunFolder


def test_evaluation_takes_the_very_images_that_were_held_out(tmp_path):
    data, run = class_folders(tmp_path / "data", 10), RunFolder(tmp_path / "run")
    stopped(0, normvit.train, data, run.path, **TINY, seed=3)
    lines = map(json.loads, gzip.decompress(run.manifest.read_bytes()).splitlines())
    held_out = [file for split, file, *_ in lines if split == "val"]
    images, _ = splits.for_evaluation(open_dataset(data), run.read_config().card, None)
    assert list(images.files) == held_out and len(held_out) == 6
