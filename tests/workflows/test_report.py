import shutil
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from samples import TINY, class_folders, picture
from scipy.sparse import coo_array

import normvit
from normvit.plots.confusion import confusion
from normvit.reporting.page import render


class Page(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.tags, self.sources, self.words, self.rows = [], [], [], []
        self.feed(markup)

    def handle_starttag(self, name, attributes):
        self.tags.append(name)
        self.sources += [value for key, value in attributes if key in ("src", "href")]
        if name == "tr":
            self.rows.append([])
        elif name == "td":
            self.rows[-1].append("")

    def handle_data(self, data):
        self.words.append(data)
        if self.tags[-1:] == ["td"] and data.strip():
            self.rows[-1][-1] += data


def opened(path):
    return Page(Path(path).read_text())


def test_the_page_counts_and_shows_the_mistakes(cli, trained, tmp_path):
    data = class_folders(tmp_path / "data", 2)
    picture(data / "green/really red.png")
    page = opened(cli("report", trained, "--data", data, "--out", tmp_path / "page.html")[1].strip())
    assert ["green", "", "2", "1"] in page.rows and ["green", "3", "66.7%", "100.0%", "80.0%"] in [
        row[:5] for row in page.rows
    ]
    assert ["epochs", "8"] in page.rows
    assert {"85.7%", "labelled green", "green/really red.png", "Learning curves", "Mean alphas of MVN"} <= {*page.words}
    assert len(page.sources) == 4 and all(source.startswith("data:image/") for source in page.sources)


def test_names_stay_text(tmp_path):
    names = ["<script>alert(1)<", '"><img src=x> $\\frac$']
    data = class_folders(tmp_path / "<i>data", 5, names)
    normvit.train(data, tmp_path / "<u>run", **TINY)
    page = opened(normvit.report(tmp_path / "<u>run"))
    assert {*names, "<u>run"} <= {*page.words} and not {"script", "i", "u"} & {*page.tags} and "x" not in page.sources


def test_a_thousand_classes_get_a_picture_and_the_worst_pairs():
    true = np.concatenate([np.arange(1000), np.arange(1000), np.full(5, 7)])
    predicted = np.concatenate([np.arange(1000), np.arange(1000)[::-1], np.full(5, 900)])
    matrix = coo_array((np.ones(len(true), int), (true, predicted)))
    page = Page(render("", "", {}, [confusion(matrix, [f"c{i}" for i in range(1000)], "images")]))
    assert len(page.rows) == 31 and page.rows[1] == ["c7", "c900", "5", "71%"] and len(page.sources) == 1


@pytest.mark.parametrize("head", ["retinanet", "semantic-fpn"])
def test_dense_runs_show_labels_beside_predictions(dense_run, tmp_path, head):
    page = opened(normvit.report(dense_run(head), tmp_path))
    assert page.words.count("predicted") == 3 and "Precision against recall" in page.words
    assert {*page.words} >= (
        {"Misses", "False alarms"} if head == "retinanet" else {"Confusion matrix", "The worst images"}
    )


def test_a_model_without_its_run_or_data_keeps_its_scores(cli, refused, trained, tmp_path):
    alone = shutil.copytree(trained / "best", tmp_path / "alone")
    _, out, err = cli("report", alone)
    assert "--data" in err and "100.0%" in opened(out.strip()).words
    (alone / "report.html").write_text(edited := (alone / "report.html").read_text() + "<p>My notes")
    assert normvit.report(alone).endswith("report-2.html") and (alone / "report.html").read_text() == edited
    assert "left alone" in refused("report", alone, "--out", alone / "config.json")
