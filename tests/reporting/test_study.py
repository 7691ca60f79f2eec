import pytest

from normvit.recipes.studies import STUDIES
from normvit.reporting.study import summarize, table_rows
from normvit.runs.study import StudyRecord, StudyRun


def summary(**scores):
    """Each variant's scores by seed, where None is a run that diverged."""
    runs = [
        StudyRun(variant=name, seed=seed, score=score, cpu_seconds=1, cpu="", precision="fp32", curve=[])
        for name, by_seed in scores.items()
        for seed, score in by_seed.items()
    ]
    return summarize(StudyRecord(study="mvformer-table5", metric="top1", runs=runs), list(scores), 3)


def test_differences_are_paired_by_seed():
    results = summary(baseline={0: 0.50, 1: 0.70, 2: 0.60, 3: 0.1}, mvn={2: 0.63, 0: 0.51, 1: 0.72})
    difference = results["rows"][1]["difference"]
    # Gaps of 1, 2 and 3 points, and Student's t of 4.3027 for two degrees of freedom.
    assert difference["interval"] == pytest.approx([0.02 - 0.043027 / 3**0.5, 0.02 + 0.043027 / 3**0.5], abs=1e-6)
    assert table_rows(results)[2] == [
        "mvn",
        "baseline",
        "3",
        "0",
        "62.00",
        "10.54",
        "+2.00 (-0.48 to +4.48)",
        "+0.53",
        "81.16",
    ]


@pytest.mark.parametrize(
    ("mvn", "verdict", "words"),
    [
        ({0: 0.520, 1: 0.721, 2: 0.619}, "supports", "supports the claim that mvn beats baseline: +2.00 (+1.75 to"),
        ({0: 0.480, 1: 0.681, 2: 0.579}, "contradicts", "contradicts the claim that mvn beats baseline: -2.00"),
        ({0: 0.51, 1: 0.72, 2: 0.63}, "cannot tell", "cannot tell whether mvn beats baseline"),
        ({0: 0.9}, "cannot tell", "+40.00 over 1 seed, which gives no interval"),
        ({0: 0.6, 1: 0.8}, "cannot tell", "equal differences give no interval"),
        ({0: 0.520, 1: 0.721, 2: None}, "cannot tell", "over 2 seeds; mvn diverged in 1"),
        ({0: 0.480, 1: 0.681, 2: None}, "contradicts", "over 2 seeds; mvn diverged in 1"),
        ({0: None, 1: None}, "cannot tell", "no seed has finished both; mvn diverged in 2"),
    ],
)
def test_verdicts(mvn, verdict, words):
    [claim] = summary(baseline={0: 0.5, 1: 0.7, 2: 0.6}, mvn=mvn)["claims"]
    assert claim["verdict"] == verdict and words in claim["text"]


@pytest.mark.parametrize("study", STUDIES.values(), ids=STUDIES)
def test_claims_agree_with_the_papers_figures(study):
    top1 = {variant.name: variant.paper_top1 for variant in study.variants}
    assert {*study.baselines, *study.baselines.values()} == top1.keys()
    assert all(top1[better] > (top1[worse] or 0) for better, worse in study.claims)
