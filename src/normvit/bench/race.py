"""Times several calls in turns, so that a machine's slow moments affect all of them alike."""

import statistics
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

import torch

Work = Callable[[], object]

_MIN_ROUNDS, _MAX_ROUNDS = 5, 500
# Each runtime's threads spin for a while after their work, which would slow whoever goes next.
_SETTLE_SECONDS = 0.03


class Result(NamedTuple):
    """The measurements of one comparison, by label, and the label of the baseline for their ratios."""

    case: str
    unit: str
    baseline: str
    values: dict[str, float]
    # The image size, in the resolution sweep only.
    side: int | None = None


def race(calls: Mapping[str, Work], seconds: float, device: torch.device, burst: float = 0) -> dict[str, float]:
    """Return each call's median time in milliseconds, over as many rounds as fit in about `seconds`.

    In each round, a call is repeated as often as fits in `burst` seconds, and at least once.
    """

    def timed(work: Work) -> float:
        started = time.perf_counter()
        work()
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        return time.perf_counter() - started

    warm = {name: min(timed(work) for _ in range(2 if device.type == "cpu" else 5)) for name, work in calls.items()}
    pause = _SETTLE_SECONDS * any("ONNX" in name or "OpenVINO" in name for name in calls)
    repeats = {name: max(1, int(burst / taken)) for name, taken in warm.items()}
    one_round = sum(warm[name] * repeats[name] for name in calls) + pause * len(calls)
    rounds = min(max(round(seconds / one_round), _MIN_ROUNDS), _MAX_ROUNDS)
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, work in calls.items():
            times[name] += [timed(work) for _ in range(repeats[name])]
            if pause:
                time.sleep(pause)
    return {name: 1000 * statistics.median(taken) for name, taken in times.items()}
