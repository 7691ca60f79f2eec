import json

from PIL import Image

from normvit.bench.cases import CASES


def test_every_case_gives_a_table_json_and_a_plot(cli, tmp_path):
    small = ("--models", "vibid_nano", "--img-size", 32, "--sizes", 32, 48, "--seconds", 0.01)
    status, out, _ = cli("bench", "--quick", "--out", tmp_path, *small)
    rows = json.loads((tmp_path / "bench.json").read_text())["rows"]
    assert status == 0 and len({row["case"] for row in rows}) == len(CASES) + 2
    values = {(row["case"], row["side"], row["name"]): row["value"] for row in rows}
    for row in rows:
        assert row["ratio"] == values[row["case"], row["side"], row["baseline"]] / row["value"]
        assert row["name"] in out
    assert Image.open(tmp_path / "bench.png").width > 1000
