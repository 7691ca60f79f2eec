from normvit.reporting import run_sections
from normvit.runs.scores import Scores


def test_the_weakest_class_comes_first_and_an_unscored_one_last():
    per_class = {name: {"count": 1, "top1": x} for name, x in (("none", None), ("good", 0.9), ("poor", 0.1))}
    (section,) = run_sections.classes(Scores({}, per_class))
    assert [row[0] for row in section.parts[0].rows] == ["poor", "good", "none"]
