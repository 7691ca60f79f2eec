"""The moving average of a model's weights."""

import copy

import torch
from torch import Tensor, nn


class MovingAverage:
    """Keeps, in `module`, the exponential moving average of a model's state. Integers are copied, not averaged."""

    def __init__(self, model: nn.Module, decay: float) -> None:
        self.module, self.decay = copy.deepcopy(model).eval(), decay
        # Found once, since two state dicts a step cost a small model more than the average does.
        saved = {id(tensor) for tensor in model.state_dict(keep_vars=True).values()}
        twins = dict(self.module.named_modules())
        self._places = [
            (getattr(twins[prefix], kind), getattr(owner, kind), name)
            for prefix, owner in model.named_modules()
            for kind in ("_parameters", "_buffers")
            for name, tensor in getattr(owner, kind).items()
            if id(tensor) in saved
        ]

    @torch.no_grad()
    def update(self) -> None:
        averages: list[Tensor] = []
        values: list[Tensor] = []
        for averaged, live, name in self._places:
            if live[name].is_floating_point():
                averages.append(averaged[name])
                values.append(live[name])
            else:
                averaged[name].copy_(live[name])
        torch._foreach_lerp_(averages, values, 1 - self.decay)
