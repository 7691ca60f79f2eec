import math

import pytest
from samples import TINY, stopped
from scenes import DENSE

import normvit
from normvit.data.opening.layouts import open_dataset
from normvit.engine.optimizer import learning_rate
from normvit.planning import warm_up
from normvit.recipes.request import gather
from normvit.runs.folder import RunFolder
from normvit.tasks import tiles


@pytest.mark.parametrize(
    ("recipe", "flags", "steps_per_epoch", "peak"),
    [
        ("mvformer_xt", {}, 313, 20 * 313),
        ("mvformer_xt", {"steps": 300}, 313, 20),
        ("mvformer_xt", {"steps": 150}, 1, 10),
        ("mvformer_xt", {"steps": 900}, 1, 20),
        ("mvformer_xt", {"epochs": 15}, 100, 100),
        ("mvformer_xt", {"steps": 300, "warmup_steps": 200}, 313, 200),
        ("mvformer_t_retinanet_1x", {}, 7330, 500),
        ("mvformer_t_retinanet_1x", {"epochs": 3}, 7330, 125),
        ("mvformer_t_retinanet_1x", {"steps": 7330}, 7330, 42),
        ("mvformer_t_retinanet_1x", {}, 10, 12),
    ],
)
def test_the_step_at_which_the_rate_peaks(recipe, flags, steps_per_epoch, peak):
    request = gather(recipe, None, flags)
    settings = warm_up.fitted(request.settings, request, steps_per_epoch)
    assert learning_rate(settings, peak - 1, steps_per_epoch) < settings.lr
    assert learning_rate(settings, peak, steps_per_epoch) == pytest.approx(settings.lr)


def test_the_default_warm_up_is_a_tenth_of_few_steps(colours):
    settings = {name: value for name, value in TINY.items() if name != "epochs"} | {"batch_size": 1, "steps": 10}
    assert normvit.train(colours, dry_run=True, **settings)["warmup_epochs"] * 24 == pytest.approx(1)


def test_a_shortened_recipe_resumes(colours, tmp_path):
    settings = {"recipe": "mvformer_xt", "steps": 3, "model_args": TINY["model_args"], "img_size": 24}
    stopped(1, normvit.train, colours, tmp_path, **settings)
    assert RunFolder(tmp_path).read_config().settings.warmup_epochs == pytest.approx(0.2)
    normvit.train(colours, tmp_path, **settings)
    assert RunFolder(tmp_path).read_metrics()[-1]["step"] == 3


def test_a_run_in_tiles_warms_up_for_a_tenth_of_its_steps(dense_data):
    settings = {name: value for name, value in DENSE.items() if name != "epochs"} | {"tile": 32, "steps": 1000}
    warm_up_epochs = normvit.train(dense_data["retinanet"], dry_run=True, **settings)["warmup_epochs"]
    images = open_dataset(dense_data["retinanet"]).splits["train"]
    draws = sum(tiles.draws(images.size(index), 32) for index in range(len(images)))
    assert warm_up_epochs * math.ceil(round(draws) / 4) == pytest.approx(100)
