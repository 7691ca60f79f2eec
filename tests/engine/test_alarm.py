from processes import at_step, ranks
from samples import TINY, flags

# gloo, made to behave as NCCL does: the rank that fails never closes its connections.
AS_NCCL = """
import contextlib, time
import torch.distributed as dist
from normvit.engine import alarm, world
from normvit.workflows import execution
alarm._POLL_SECONDS = alarm._GRACE_SECONDS = 0.2
@contextlib.contextmanager
def joined(name):
    with world.joined(name) as ranks, world.ending_together():
        yield ranks
execution.joined, dist.destroy_process_group = joined, lambda: time.sleep(1000)
"""


def test_an_error_on_one_rank_ends_one_that_waits_for_it(colours, tmp_path):
    preludes = {0: AS_NCCL, 1: AS_NCCL + at_step(1, "raise ValueError('only here')")}
    waiting, failed = ranks(2, "train", colours, "--out", tmp_path, *flags(**TINY), preludes=preludes)
    try:
        assert waiting.wait() == 2 and "Rank 1 failed with ValueError: only here" in waiting.err
    finally:
        failed.signal(9).wait()
