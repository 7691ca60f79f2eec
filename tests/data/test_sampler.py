from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from normvit.data.batches.sampler import Plan


@given(st.integers(1, 60), st.integers(1, 70), st.integers(1, 20), st.integers(1, 5))
def test_an_epoch_covers_every_image_and_a_step_is_one_batch(images, batch, micro, ranks):
    plans = [Plan(images, batch, micro, 7, rank, ranks) for rank in range(ranks)]
    seen = Counter()
    for step in range(plans[0].steps_per_epoch):
        by_rank = [list(plan.orders(step, step + 1)) for plan in plans]
        orders = [order for own in by_rank for order in own]
        assert {len(own) for own in by_rank} == {plans[0].accumulation}
        assert all(1 <= len(order.indices) <= micro + 1 for order in orders)
        assert sum(order.share for order in orders) == pytest.approx(1)
        (alone,) = Plan(images, batch, 1000, 7).orders(step, step + 1)
        if min(images, batch) >= ranks:
            assert sorted(s for order in orders for s in order.seeds) == sorted(alone.seeds)
        seen.update(index for order in orders for index in order.indices)
    assert set(seen) == set(range(images))
