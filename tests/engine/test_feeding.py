import time

import pytest
from samples import TINY, flags

from normvit.engine import feeding
from normvit.engine.learner import Learner
from normvit.tasks.classification.augmentation import ClassificationAugmentation


@pytest.mark.parametrize(
    ("owner", "slow", "warnings"), [(ClassificationAugmentation, "collate", 1), (Learner, "backward", 0)]
)
def test_a_warning_comes_only_when_the_loader_is_the_slow_part(
    cli, colours, tmp_path, monkeypatch, owner, slow, warnings
):
    real, clock = getattr(owner, slow), [0]

    def slowly(*arguments):
        clock[0] += feeding._SECONDS_WATCHED / 2
        return real(*arguments)

    monkeypatch.setattr(owner, slow, slowly)
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    err = cli("train", colours, "--out", tmp_path, *flags(**TINY | {"batch_size": 24, "epochs": 4, "workers": 0}))[2]
    assert err.count("waits for images 100% of the time: with no workers, the trainer prepares 1 a second") == warnings
    assert err.count("waits for images") == warnings
