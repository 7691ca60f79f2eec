"""The default teacher, on a small random ViT that tells colours apart."""

import json
import shutil
import time
from types import SimpleNamespace

import huggingface_hub
import numpy as np
import pytest
import torch
from PIL import Image
from processes import at_step, ranks
from samples import COLOURS, SMALL_VIT, TINY, assert_same_run, contents, flags, picture, small_vit, stopped
from timm.models._hub import save_for_hf

import normvit
from normvit.recipes.settings import Settings
from normvit.runs import comparison
from normvit.runs.folder import RunFolder
from normvit.runs.scores import Scores
from normvit.tasks import task_for
from normvit.tasks.classification.augmentation import ClassificationAugmentation
from normvit.tasks.pretraining import cache
from normvit.tasks.pretraining.targets import Layout
from normvit.tasks.teaching.augmentation import TaughtAugmentation
from normvit.tasks.teaching.samples import SoftTarget
from normvit.tasks.teaching.trust import shared_draws, trust_in
from normvit.weights import default_teacher
from normvit.weights.default_teacher import check_available
from normvit.workflows import execution, teacher_fit
from normvit_runtime.preprocessing import Preprocessing

DEFAULT = {"img_size": 32, "epochs": 1, "teacher_size": 42, "tensorboard": False}


@pytest.fixture(scope="module")
def mock_teacher(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vit")
    torch.manual_seed(0)
    save_for_hf(small_vit(), folder, model_args=SMALL_VIT, safe_serialization=True)
    return f"local-dir:{folder}"


@pytest.fixture
def online(monkeypatch, mock_teacher):
    monkeypatch.setattr(default_teacher, "check_available", lambda: None)
    monkeypatch.setattr(default_teacher, "local_name", lambda: mock_teacher)


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    for index in range(18):
        picture(folder / f"{index:02d}.png", list(COLOURS.values())[index % 3], seed=500 + index)
    return folder


@pytest.fixture(scope="module")
def taught(tmp_path_factory, colours, photos, mock_teacher):
    run = tmp_path_factory.mktemp("taught")
    settings = TINY | {"teacher": mock_teacher, "teacher_size": 42, "unlabelled": photos, "workers": 0}
    return run, settings, normvit.train(colours, run, **settings)


@pytest.fixture
def jobs(monkeypatch):
    """The jobs that are handed to the trainer."""
    seen, real = [], execution.Trainer
    monkeypatch.setattr(execution, "Trainer", lambda job, *rest: seen.append(job) or real(job, *rest))
    return seen


def test_with_no_model_named_a_teacher_is_fitted_kept_and_compared(cli, online, colours, tmp_path):
    status, out, err = cli("train", colours, "--out", tmp_path, *flags(**DEFAULT, resize="pad"))
    assert status == 0 and "so it teaches" in err and "tip " not in err
    teacher_row, best_row = out.splitlines()[-2:]
    assert teacher_row.startswith("teacher") and "100.0%" in teacher_row and "vibid_nano" in best_row
    assert f"normvit export {tmp_path / 'teacher'} --out {tmp_path.name}-teacher.nvt" in teacher_row
    assert normvit.load(tmp_path / "teacher").card.preprocessing.resize == "pad"
    assert normvit.evaluate(tmp_path / "teacher", colours)["top1"] == 1
    photo = next((colours / "val" / "red").iterdir())
    assert cli("predict", tmp_path / "teacher", photo, "--precision", "int8")[1].split()[1] == "red"
    assert cli("explain", tmp_path / "teacher", photo, "--out", tmp_path / "pictures")[0] == 0
    assert normvit.report(tmp_path / "teacher") == str(tmp_path / "teacher" / "report.html")
    normvit.report(tmp_path)
    assert all(cell in (tmp_path / "report.html").read_text() for cell in teacher_row.split())
    assert cli("train", colours, "--out", tmp_path, *flags(**DEFAULT, resize="pad"))[1] == out


@pytest.mark.parametrize(
    "given", [{"teacher": "none"}, {"model": "vibid_nano"}, {"pretrained": False}, {"teacher": "resnet18"}]
)
def test_naming_a_start_or_a_teacher_fits_none(online, colours, given):
    assert not normvit.train(colours, dry_run=True, **given)["fit_teacher"]


def test_offline_it_trains_as_with_no_teacher_and_resumes_so(cli, request, colours, tmp_path):
    settings = {"img_size": 32, "epochs": 1, "tensorboard": False}
    assert "teacher  none" in cli("train", colours, "--out", tmp_path / "a", *flags(**settings, teacher="none"))[2]
    assert "without a teacher" in cli("train", colours, "--dry-run")[2]
    stopped(1, normvit.train, colours, tmp_path / "b", **settings)
    request.getfixturevalue("online")
    assert "models" not in normvit.train(colours, tmp_path / "b", **settings)
    assert_same_run(tmp_path / "b", tmp_path / "a")


def test_a_silent_hub_is_given_up_on(monkeypatch, refused, colours, photos, tmp_path):
    monkeypatch.setattr(default_teacher, "check_available", check_available)
    monkeypatch.setattr(default_teacher, "_SECONDS_FOR_HUB", 0.01)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", lambda _: time.sleep(1000))
    message = refused("train", colours, "--out", tmp_path / "run", "--unlabelled", photos)
    assert "cannot be downloaded (no answer" in message and not (tmp_path / "run").exists()


def test_unlabelled_images_get_soft_targets_and_the_teacher_runs_once(taught, colours, jobs, monkeypatch, tmp_path):
    run, settings, _ = taught
    stopped(3, normvit.train, colours, tmp_path, **settings)
    monkeypatch.setattr(cache.TeacherCache, "write", None)
    normvit.train(colours, tmp_path, **settings)
    assert_same_run(tmp_path, run)
    samples, classes = jobs[-1].train_samples, jobs[-1].task.card.classes
    soft = np.stack([samples.read(index, None)[1].probabilities for index in range(24, len(samples))])
    assert [classes[index] for index in soft.argmax(1)] == list(COLOURS) * 6 and soft.min() > 0
    assert jobs[-1].repeats == pytest.approx(np.ones(42))


def test_a_run_resumes_after_losing_its_teacher_but_not_with_another(taught, colours, photos, trained, tmp_path):
    run, settings, _ = taught
    copy, moved = tmp_path / "run", shutil.copytree(photos, tmp_path / "moved")
    stopped(3, normvit.train, colours, copy, **settings)
    shutil.copytree(trained / "best", copy / "teacher", dirs_exist_ok=True)
    with pytest.raises(normvit.NormvitError, match="no longer the teacher"):
        normvit.train(colours, copy, **settings)
    shutil.rmtree(copy / "teacher")
    shutil.rmtree(copy / "teacher-outputs")
    normvit.train(colours, copy, **settings | {"unlabelled": [moved]})
    assert_same_run(copy, run)
    (moved / "00.png").unlink()
    with pytest.raises(normvit.NormvitError, match=f"(?s)other --unlabelled images.*--unlabelled {moved}"):
        normvit.train(colours, copy, **settings | {"unlabelled": [moved]})


def test_two_ranks_resume_to_the_same_bits(taught, colours, tmp_path):
    def start(name, **options):
        return ranks(2, "train", colours, "--out", tmp_path / name, *flags(**taught[1]), **options)

    for rank in start("whole"):
        rank.succeeds()
    for rank in start("resumed", preludes={1: at_step(2, "os.kill(os.getpid(), signal.SIGTERM)")}):
        assert rank.wait()
    for rank in start("resumed"):
        rank.succeeds()
    assert_same_run(tmp_path / "resumed", tmp_path / "whole")
    assert RunFolder(tmp_path / "whole").read_config().teacher.trust


def test_a_full_disk_loses_nothing(taught, refused, colours, monkeypatch, tmp_path):
    run, settings, _ = taught
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=10**9 * (path.name == "labelled")))
        assert "Make room" in refused("train", colours, "--out", tmp_path, *flags(**settings))
    kept = contents(tmp_path / "teacher")
    normvit.train(colours, tmp_path, **settings)
    assert_same_run(tmp_path, run)
    assert kept and contents(tmp_path / "teacher") == kept


@pytest.mark.parametrize("held_out", [False, True])
def test_copies_of_scored_images_are_left_out(taught, jobs, tmp_path, held_out):
    for index in range(30):
        blocks = np.random.default_rng(index).integers(0, 255, (4, 4, 3), np.uint8)
        photo = Image.fromarray(blocks).resize((64, 64), Image.Resampling.BICUBIC)
        split = "train" if index < 20 else "test" if held_out else "val"
        for path in (tmp_path / "data" / split / "ab"[index % 2] / f"{index}.png", tmp_path / "u" / f"{index}.jpg"):
            path.parent.mkdir(parents=True, exist_ok=True)
            photo.save(path, quality=95)
            photo = photo.resize((48, 48)).transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    (tmp_path / "u" / "broken.jpg").write_text("no image")
    settings = taught[1] | {"unlabelled": [tmp_path / "u", tmp_path / "data"]}
    stopped(0, normvit.train, tmp_path / "data", tmp_path / "run", **settings)
    (job,) = jobs
    trained_on = {name.rpartition("/")[2].replace("png", "jpg") for name in job.train.files}
    assert {name.rpartition("/")[2] for name in job.unlabelled.files} == trained_on
    assert len(trained_on) == (16 if held_out else 20)


def test_mistakes_with_unlabelled_images_leave_no_run(refused, online, colours, dense_data, photos, trained, tmp_path):
    def message(data, *words):
        return refused("train", data, "--out", tmp_path / "run", "--unlabelled", *words)

    assert "holds no images" in message(colours, photos, tmp_path)
    assert "does not exist" in message(colours, tmp_path / "absent")
    (tmp_path / "a.jpg").write_text("no image")
    assert "None of the 1 --unlabelled images can be read" in message(colours, tmp_path)
    assert "already" in message(colours, colours)
    assert "--teacher none" in message(colours, photos, "--teacher", "none")
    assert "one linear layer" in message(colours, photos, "--teacher", trained)
    assert "is for classification" in message(dense_data["retinanet"], photos)
    assert not (tmp_path / "run").exists()


def test_a_kept_teacher_teaches_again_and_sees_16_bit_images_on_the_runs_scale(taught, jobs, tmp_path):
    for index in range(30):
        folder = tmp_path / "data" / "ab"[index % 2] if index < 24 else tmp_path / "u"
        folder.mkdir(parents=True, exist_ok=True)
        levels = np.random.default_rng(index).normal(1000 + 2000 * (index % 2 if index < 24 else 0), 200, (30, 30))
        Image.fromarray(levels.astype(np.uint16)).save(folder / f"{index}.png")
    settings = TINY | {"teacher": taught[0] / "teacher", "unlabelled": tmp_path / "u"}
    stopped(0, normvit.train, tmp_path / "data", tmp_path / "run", **settings)
    # On a scale of their own, these dark images would be bright.
    assert all(jobs[0].train_samples.read(len(jobs[0].train) + i, None)[1].probabilities[0] > 0.9 for i in range(6))
    assert normvit.load(tmp_path / "run" / "teacher").card.decoding == jobs[0].train.decoding


def test_a_teacher_that_cannot_tell_the_classes_changes_nothing(mock_teacher, tmp_path):
    for index in range(60):
        picture(tmp_path / "data" / "ab"[index % 2] / f"{index}.png", seed=index)
    normvit.train(tmp_path / "data", tmp_path / "alone", **TINY, optimizer="muon")
    normvit.train(tmp_path / "data", tmp_path / "run", **TINY, teacher=mock_teacher, teacher_size=42, fit_teacher=True)
    assert_same_run(tmp_path / "run", tmp_path / "alone")
    assert (tmp_path / "run" / "teacher" / "model.safetensors").exists()


def test_unlabelled_images_that_go_unused_do_not_lengthen_the_run(taught, colours, jobs, monkeypatch, tmp_path):
    monkeypatch.setattr(teacher_fit, "trust_in", lambda *_: 0.0)
    stopped(0, normvit.train, colours, tmp_path, **taught[1] | {"epochs": 40})
    assert jobs[0].train_samples is jobs[0].train and jobs[0].total_steps == 40 * 24 // 8


def test_soft_targets_do_not_favour_a_rare_label_twice(taught):
    card = RunFolder(taught[0]).read_config().card
    task = task_for(card.model_copy(update={"task": "multilabel", "class_counts": [900, 100, 9]}))
    rates = np.array([0.5, 0.1, 0.02])
    truth = np.arange(100)[:, None] < 100 * rates
    head = task.fit_head(np.zeros((100, 1), np.float32), truth, Settings(balance="weights"), {})
    found = task.soft_targets(head.logits(np.zeros((1, 1), np.float32)), Settings(balance="weights"))
    assert found[0] == pytest.approx(rates, rel=0.01)


def test_several_labels_and_a_limit_that_keeps_the_rare_one(taught, jobs, tmp_path):
    rows = ["file,red,green,blue"]
    for index in range(60):
        truth = [index % 2, index % 3 == 0, index % 10 == 5]
        picture(tmp_path / "data" / f"{index}.png", [40 + 160 * has for has in truth], index)
        rows.append(",".join([f"{index}.png", *(str(int(has)) for has in truth)]))
    (tmp_path / "data" / "labels.csv").write_text("\n".join(rows))
    result = normvit.train(tmp_path / "data", tmp_path / "run", **taught[1], teacher_images=30, mixup=0.2)
    (job,) = jobs
    seen = [index for index in job.train_samples.outputs if index < len(job.train)]
    assert len(seen) == 30 and job.train.targets[seen].sum(0).min() == job.train.targets.sum(0).min()
    assert result["models"]["teacher"]["score"] > 0.95 and json.dumps(result)
    assert "thresholds" in normvit.load(tmp_path / "run" / "teacher").card.details


@pytest.mark.parametrize("resize", ["crop", "squash", "pad"])
def test_positions_follow_the_pixels(resize):
    """Each part of an augmented image has the colour that the teacher's view has at the position given for it."""
    steps, layout = Preprocessing(size=64, resize=resize), Layout(1, 1, 8)
    image = Image.fromarray(np.random.default_rng(0).integers(0, 255, (3, 5, 3), np.uint8)).resize((150, 90))
    settings = Settings(vflip=0.5, quarter_turns=True, rand_augment="rand-m7-mstd0.5-p1.0")
    usual = ClassificationAugmentation(steps, 2, settings)
    for operation in usual.colour.transforms[0].ops:
        if not operation.name.startswith(("Rotate", "Shear", "Translate")):
            operation.aug_fn = lambda image, *_, **__: image
    augmentation, target = TaughtAugmentation(usual, layout), SoftTarget(np.float32([1, 0]), np.zeros(layout.length))
    batch = augmentation.collate([augmentation(image, target) for _ in range(40)])
    view = torch.from_numpy(steps.stack([steps.resized(image)] * 40))
    wanted = torch.nn.functional.grid_sample(view, batch.positions, padding_mode="border", align_corners=False)
    errors = (batch.images[..., 4::8, 4::8] - wanted).abs().mean(1)
    assert errors[batch.seen].mean() < 0.06 and 0.3 < batch.seen.float().mean() < 1


def test_trust_needs_a_teacher_that_beats_both_a_guess_and_the_student():
    assert [trust_in(*case, 0.8) for case in ((0.9, 0.3), (0.4, 0.3), (0.1, 0.1), (0.9, -0.1))] == [1, 0.5, 0, 0]


def test_labelled_and_rare_images_keep_their_draws():
    probabilities = np.eye(2)[[0] * 980 + [1] * 10]
    draws = shared_draws(np.full(10, 100.0), probabilities, 1.0, favours_rare=True)
    assert (draws.sum(), draws[:10].sum()) == pytest.approx((1000, 200)) and draws[-1] > 9 * draws[10]
    assert shared_draws(np.full(10, 100.0), probabilities, 0.5, False)[:10].sum() == pytest.approx(600)


def test_a_clear_lead_is_said(taught):
    models = RunFolder(taught[0]).read_config().models

    def verdict(count, **scores):
        return comparison.verdict(
            {k: x.model_copy(update={"score": scores[k], "effective_count": count}) for k, x in models.items()}
        )

    assert verdict(20, teacher=0.9, best=0.8) is None
    assert "90.0%, against 80.0%" in verdict(500, teacher=0.9, best=0.8)
    assert verdict(20, teacher=0.3, best=1.0).startswith("Ship best")
    # The two differ only in a rare class's one image.
    rare = Scores({}, {name: {"count": count} for name, count in zip("abcd", (50, 50, 50, 1), strict=True)}, 151)
    assert comparison.effective_count(rare, "top1") == 151
    assert verdict(comparison.effective_count(rare, "macro_f1"), teacher=1.0, best=0.75) is None
