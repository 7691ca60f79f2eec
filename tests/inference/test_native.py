"""Whatever follows an optimized model's operators gives the right result on the next input, or is refused."""

import pytest
import timm
import torch
from torch.fx.experimental.proxy_tensor import make_fx

import normvit

FOLLOWERS = {
    "trace": torch.jit.trace,
    "script": lambda model, _: torch.jit.script(model),
    "export": lambda model, x: torch.export.export(model, (x,)),
    "fx": lambda model, _: torch.fx.symbolic_trace(model),
    "make_fx": lambda model, x: make_fx(model)(x),
    "vmap": lambda model, x: torch.vmap(model)(x[None]),
    "grad": lambda model, x: torch.func.grad(lambda x: model(x).sum())(x),
}


@pytest.fixture(scope="module", params=[("mvformer_nano", {"depths": [1] * 4}), ("vibid_nano", {"depth": 1})], ids=str)
def fast(request):
    # If a process's first backward pass follows fake tensors, autograd starts threads, and later forks then fail.
    torch.ones(1, requires_grad=True).sum().backward()
    name, arguments = request.param
    return normvit.optimize(timm.create_model(name, **arguments))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("follower", FOLLOWERS)
def test_tracing_is_refused(fast, follower):
    with pytest.raises(normvit.NormvitError, match="the original model"):
        FOLLOWERS[follower](fast, torch.randn(1, 3, 32, 32))


def test_torch_compile_runs_the_native_calls_as_they_are(fast):
    compiled = torch.compile(fast, backend="eager")
    for x in torch.randn(2, 1, 3, 32, 32):
        torch.testing.assert_close(compiled(x), fast(x))
