from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from normvit.data.batches.sampler import Sampler


@given(st.integers(1, 60), st.integers(1, 70), st.integers(1, 20), st.integers(1, 5))
def test_an_epoch_covers_every_image_and_a_step_is_one_batch(images, batch, micro, ranks):
    samplers = [Sampler(images, batch, micro, 7, rank, ranks) for rank in range(ranks)]
    seen = Counter()
    for step in range(samplers[0].steps_per_epoch):
        by_rank = [list(sampler.micro_batches(step, step + 1)) for sampler in samplers]
        batches = [part for own in by_rank for part in own]
        assert {len(own) for own in by_rank} == {samplers[0].accumulation}
        assert all(1 <= len(part.indices) <= micro + 1 for part in batches)
        assert sum(part.share for part in batches) == pytest.approx(1)
        (alone,) = Sampler(images, batch, 1000, 7).micro_batches(step, step + 1)
        if min(images, batch) >= ranks:
            assert sorted(s for part in batches for s in part.seeds) == sorted(alone.seeds)
        seen.update(index for part in batches for index in part.indices)
    assert set(seen) == set(range(images))


def test_each_epoch_has_its_own_order_and_each_image_an_equal_share():
    first, second = Sampler(20, 20, 20, 7).micro_batches(0, 2)
    assert first.indices != second.indices
    assert [part.share for part in Sampler(5, 5, 3, 7).micro_batches(0, 1)] == [0.6, 0.4]
