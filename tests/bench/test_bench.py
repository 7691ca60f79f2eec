import json
import os
import sys

import pytest
import timm
from PIL import Image

from normvit.bench import runtimes, workloads
from normvit.bench.cases import CASES
from normvit.workflows.bench import bench


def test_every_case_gives_a_table_json_and_a_plot(cli, tmp_path):
    small = ("--models", "vibid_nano", "--img-size", 32, "--sizes", 32, 48, "--seconds", 0.01)
    status, out, _ = cli("bench", "--quick", "--out", tmp_path, "--cases", *CASES, *small)
    rows = json.loads((tmp_path / "bench.json").read_text())["rows"]
    assert status == 0 and len({row["case"] for row in rows}) == len(CASES) + 3
    values = {(row["case"], row["side"], row["name"]): row["value"] for row in rows}
    for row in rows:
        assert row["ratio"] == values[row["case"], row["side"], row["baseline"]] / row["value"]
        assert row["name"] in out
    assert Image.open(tmp_path / "bench.png").width > 1000


def test_out_replaces_only_its_own_unedited_files(cli, tmp_path, monkeypatch):
    small = ("bench", "--cases", "memory", "--models", "vibid_nano", "--img-size", 32, "--out", tmp_path)
    assert cli(*small)[0] == cli(*small)[0] == 0
    monkeypatch.setattr(workloads, "model_at", lambda *_: pytest.fail("it measured before it checked"))
    for name in ("bench.json", "bench.png"):
        ours = (tmp_path / name).read_bytes()
        (tmp_path / name).write_bytes(b"mine")
        status, _, err = cli(*small)
        assert status == 2 and name in err and (tmp_path / name).read_bytes() == b"mine"
        (tmp_path / name).write_bytes(ours)


def test_the_baseline_is_the_fastest_runtime_and_a_missing_or_failing_one_is_left_out(monkeypatch, capsys):
    def broken(path, x):
        raise RuntimeError("no such operator")

    extra = [
        runtimes.Runtime("Absent", "fp32", ("not_installed",), broken),
        runtimes.Runtime("Broken", "int8", (), broken),
    ]
    monkeypatch.setattr(runtimes, "RUNTIMES", [*(r for r in runtimes.RUNTIMES if "ONNX" in r.label), *extra])
    monkeypatch.setattr(workloads, "model_at", lambda name, side, _: timm.create_model(name, img_size=side, depth=1))
    rows = bench(cases=["runtimes"], models=["vibid_nano"], img_size=32, sizes=[32], seconds=0.01)["rows"]
    for precision, count in (("fp32", 2), ("int8", 2)):
        peers = [r for r in rows if f"fastest {precision}" in r["case"] and r["name"].startswith("deit")]
        assert len(peers) == count and max(row["ratio"] for row in peers) == 1
    out, err = capsys.readouterr()
    assert not out and "pip install not_installed" in err and "Broken is left out: no such operator" in err
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "1" and sys.modules["openvino_telemetry"] is None
