import numpy as np
from samples import class_folders, picture

from normvit.data.labels.dataset import DataSet
from normvit.data.labels.tags import TagSplit, tag_matrix
from normvit.data.opening.unlabelled import open_unlabelled
from normvit.data.sources import LooseFiles
from normvit.data.sources.names import Names
from normvit.data.splits.holdout import hold_out


def test_tags_follow_their_names_and_a_rare_one_reaches_both_sides(tmp_path):
    tags = [[0]] * 16 + [[0, 2]] * 2 + [[]] * 2
    files = Names(picture(tmp_path / f"{n}.png", size=(7, 5)).name for n in range(20))
    split = TagSplit(LooseFiles(tmp_path), files, tag_matrix(tags, 3))
    assert split.size(0) == (7, 5) and split.label_text(16, "abc") == "a, c"
    assert [part.counts(3).tolist() for part in hold_out(split, 0.2, 0)] == [[14, 0, 1], [4, 0, 1]]
    moved = DataSet("", tmp_path, ["a", "b", "c"], {"all": split}).with_classes(["c", "x", "a", "y"], "all")
    assert [moved.read(n, None)[1].tolist() for n in (0, 16, 19)] == [[0, 0, 1, 0], [1, 0, 1, 0], [0, 0, 0, 0]]


def test_unlabelled_images_of_several_folders_stay_distinct(tmp_path):
    folders = [class_folders(tmp_path / name, 2) for name in "ab"]
    split = open_unlabelled([*folders, folders[0] / "red"])
    assert len(set(split.files)) == len(split) == 12 and not np.any(split.targets)
    assert split.read(11, None)[0].size == (30, 26)
