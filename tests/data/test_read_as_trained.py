from layout_writers import photos, table

from normvit.planning.opening import inspect_as_trained
from normvit_runtime.card import Card
from normvit_runtime.read_options import ReadOptions


def test_a_run_does_not_force_its_code_page_on_other_data(tmp_path):
    table(photos(tmp_path, "a.png", "b.png") / "labels.csv", ("path", "label"), ("a.png", "café"), ("b.png", "thé"))
    options = ReadOptions(encoding="cp1252")
    card = Card.model_construct(task="classification", classes=["café", "thé"], read_options=options)
    assert inspect_as_trained(tmp_path, card, {}).classes == ["café", "thé"]
