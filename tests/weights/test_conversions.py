"""Runs that start from a ViT: ViBid-S, and the ViT itself with BiNorm. The source is tiny and random."""

import json
import os
import shutil
import signal
from pathlib import Path

import pytest
import safetensors.torch
import timm
import torch
from processes import at_step, ranks
from samples import SMALL_VIT, TINY, assert_same_run, class_folders, flags, last_state, small_vit
from timm.models._hub import save_for_hf

import normvit
from normvit.engine.learner import Learner
from normvit.errors import Interrupted
from normvit.models import dinov2
from normvit.runs.config import RunConfig
from normvit.tasks import task_for
from normvit.tasks.classification.classifier import Classifier
from normvit.tasks.classification.task import Classification
from normvit.tasks.classification.token_distillation import TokenDistillation
from normvit.weights import conversions, starts
from normvit.weights.starts import vit
from normvit.weights.teachers import default_size, open_teacher
from normvit_runtime.migration import migrated

SIZE = {"depth": 2, "dim": 32, "attn_dim": 16, "num_heads": 2}
VIBID = TINY | {"model": "vibid_s", "model_args": SIZE, "pretrained": True, "img_size": 32, "fit_head": False}


@pytest.fixture(scope="module")
def saved_vit(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vit")
    torch.manual_seed(0)
    save_for_hf(small_vit(), folder, model_args=SMALL_VIT, safe_serialization=True)
    return f"local-dir:{folder}"


@pytest.fixture
def kept(saved_vit, tmp_path, monkeypatch):
    """Lists the files in the cache folder."""
    monkeypatch.setitem(vit.SOURCES, "vibid_s", saved_vit)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return lambda: sorted(path for path in (tmp_path / "cache").rglob("*.safetensors"))


def test_vibid_is_converted_once_taught_by_its_source_and_plain(cli, colours, kept, saved_vit, tmp_path):
    def train(name, data=colours, **changes):
        status, _, err = cli("train", data, "--out", tmp_path / name, *flags(**VIBID | changes))
        assert status == 0, err
        return err

    first = train("first")
    assert "fitting on 24 training images" in first and f"teacher  {saved_vit} at 84 px" in first
    start = safetensors.torch.load_file(*kept())
    assert "already done" in train("second")
    assert_same_run(tmp_path / "first", tmp_path / "second")
    assert "already done" in train("seed", seed=1, epochs=1) and len(kept()) == 1
    assert "already done" not in train("data", class_folders(tmp_path / "other", 5), epochs=1)
    assert "already done" not in train("size", img_size=40, epochs=1) and len(kept()) == 3
    model = timm.create_model(f"local-dir:{tmp_path}/first/best", pretrained=True).eval()
    x = torch.randn(2, 3, 32, 32)
    with torch.no_grad():
        torch.testing.assert_close(normvit.optimize(model)(x), model(x), atol=1e-4, rtol=1e-3)
    for name, is_fixed in (("stem.convs.0", True), ("stages.1.mlp.body.2", True), ("stages.1.attn.body.qkv", False)):
        assert (
            torch.equal(last_state(tmp_path / "first")["weights"][f"{name}.weight"], start[f"{name}.weight"])
            == is_fixed
        )


def test_a_stopped_unsaved_or_damaged_conversion_changes_no_result(cli, colours, kept, tmp_path, monkeypatch):
    def train(name):
        status, _, err = cli("train", colours, "--out", tmp_path / name, *flags(**VIBID | {"epochs": 1}))
        return status, err

    def failing(error):
        def fail(*_):
            raise error

        return fail

    with monkeypatch.context() as patch:
        patch.setattr("normvit.adapt.vit.refit_output", failing(KeyboardInterrupt()))
        status, err = train("stopped")
    assert status == 130 and "the same command starts it again" in err and not kept()
    shutil.rmtree(tmp_path / "cache", ignore_errors=True)
    (tmp_path / "cache").write_text("not a folder")
    status, err = train("unsaved")
    assert status == 0 and "the conversion is not kept" in err
    (tmp_path / "cache").unlink()
    assert train("stopped")[0] == 0
    (path,) = kept()
    whole = path.read_bytes()
    path.write_bytes(whole[:-8] + bytes(range(8)))
    assert "is damaged" in train("damaged")[1] and path.read_bytes() == whole
    for name in ("unsaved", "damaged"):
        assert_same_run(tmp_path / name, tmp_path / "stopped")


def test_two_ranks_convert_once_and_resume_without_the_conversion(colours, kept, saved_vit, tmp_path):
    log = tmp_path / "conversions"
    prelude = f"""
import os
from normvit.weights.starts import vit
os.environ["XDG_CACHE_HOME"] = {str(tmp_path / "cache")!r}
vit.SOURCES["vibid_s"], fit = {saved_vit!r}, vit.fit_vibid
vit.fit_vibid = lambda *arguments: (print("fit", file=open({str(log)!r}, "a"), flush=True), fit(*arguments))[1]
"""

    def train(name, more=""):
        words = ("train", colours, "--out", tmp_path / name, *flags(**VIBID))
        return [rank.wait() for rank in ranks(2, *words, preludes={0: prelude + more, 1: prelude})]

    assert train("unbroken") == [0, 0]
    assert train("broken", at_step(1, "os.kill(os.getpid(), 15)")) == [143, 143]
    shutil.rmtree(tmp_path / "cache")
    assert train("broken") == [0, 0] and log.read_text() == "fit\n"
    assert_same_run(tmp_path / "broken", tmp_path / "unbroken")


def test_a_dense_backbone_starts_from_the_conversion(dense_data, kept, tmp_path, monkeypatch):
    monkeypatch.setattr(conversions, "_TOKENS", 1)
    settings = VIBID | {"img_size": 64, "epochs": 1, "lr": 0}
    normvit.train(dense_data["semantic-fpn"], tmp_path / "run", **settings)
    weights, converted = last_state(tmp_path / "run")["weights"], safetensors.torch.load_file(*kept())
    for name in ("stem.convs.9.weight", "stages.1.attn.body.qkv.weight"):
        assert torch.equal(weights[f"levels.body.{name}"], converted[name])


def test_binorm_on_a_pretrained_vit_is_fitted_and_taught_by_the_original(cli, colours, kept, saved_vit, tmp_path):
    settings = TINY | {"model": saved_vit, "model_args": {}, "img_size": 28, "attention": "binorm", "lr": 0}
    status, _, err = cli("train", colours, "--out", tmp_path / "run", *flags(**settings))
    assert status == 0 and f"teacher  {saved_vit} at 28 px" in err
    attention = normvit.load(tmp_path / "run").model.blocks[1].attn
    assert torch.equal(attention.qkv.weight, safetensors.torch.load_file(*kept())["blocks.1.attn.qkv.weight"])


def test_a_run_from_before_conversions_resumes_as_it_began(colours, kept, saved_vit, tmp_path, monkeypatch):
    settings = TINY | {"model": saved_vit, "model_args": {}, "img_size": 28, "attention": "binorm", "fit_head": False}
    settings |= {"teacher": saved_vit, "teacher_size": 28}
    with monkeypatch.context() as patch:
        patch.setattr(starts, "STARTS", [start for start in starts.STARTS if start is not starts.WithBiNorm])
        migrated_details = {"details": {"distils_feature_maps": True}}
        patch.setattr(
            Classification, "completed", lambda *x: Classifier.completed(*x).model_copy(update=migrated_details)
        )
        normvit.train(colours, tmp_path / "old", **settings)
        step = Learner.step

        def stopping(self, *arguments):
            os.kill(os.getpid(), signal.SIGTERM)
            return step(self, *arguments)

        patch.setattr(Learner, "step", stopping)
        with pytest.raises(Interrupted):
            normvit.train(colours, tmp_path / "resumed", **settings)
    for name in ("resumed", "new"):
        normvit.train(colours, tmp_path / name, **settings)
    assert_same_run(tmp_path / "resumed", tmp_path / "old")
    assert last_state(tmp_path / "new")["objective"].keys() - last_state(tmp_path / "old")["objective"].keys() == {
        "variances"
    }


def test_what_cannot_be_converted_is_refused(refused, colours, kept, tmp_path, monkeypatch):
    train = ("train", colours, "--out", tmp_path / "run")
    assert "needs depth 2, dim 32" in refused(*train, *flags(**VIBID | {"model_args": SIZE | {"depth": 3}}))
    assert "--model vibid_s" in refused(*train, *flags(**VIBID | {"model": "vibid_t"}))

    def offline(*_):
        raise OSError("no route")

    monkeypatch.setitem(vit.SOURCES, "vibid_s", "facebook/dinov2-small")
    monkeypatch.setattr(dinov2, "hf_hub_download", offline)
    message = refused(*train, *flags(**VIBID))
    assert "vibid_s is built from facebook/dinov2-small" in message and "no route" in message
    assert not (tmp_path / "run").exists() and not kept()


@pytest.mark.parametrize(("size", "wanted"), [(32, 84), (128, 112), (200, 182)])
def test_a_dinov2_teacher_gets_the_students_tokens(size, wanted):
    assert default_size("facebook/dinov2-small", size) == wanted and default_size("resnet18", size) is None


@pytest.mark.parametrize(("version", "learns_tokens"), [(1, False), (3, True)])
def test_a_run_resumes_with_the_loss_that_its_format_had_for_a_vit_teacher(saved_vit, version, learns_tokens):
    document = json.loads((Path(__file__).parents[1] / f"formats/v{version}/run/config.json").read_text())
    document["settings"]["teacher"] = saved_vit
    config = RunConfig.model_validate(migrated(document))
    task = task_for(config.card)
    objective = task.objective(task.build_model(), config.settings, open_teacher(saved_vit, 28))
    assert isinstance(objective, TokenDistillation) is learns_tokens
