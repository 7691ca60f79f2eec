"""The papers' equations in float64, written apart from the package's own reference."""

import copy

import torch
import torch.nn.functional as F

import normvit


def standardized(x, axes, eps):
    return (x - x.mean(axes, keepdim=True)) / (x.var(axes, correction=0, keepdim=True) + eps).sqrt()


def mvn(layer, x):
    """x is channels last."""
    p = x.reshape(len(x), -1, x.shape[-1])
    bn, groups = layer.bn, layer.layer_groups
    x_bn = standardized(p, (0, 1), bn.eps) if bn.training else (p - bn.running_mean) / (bn.running_var + bn.eps).sqrt()
    if not bn.training:
        x_bn = x_bn / (x_bn.detach().square().mean(1, keepdim=True).sqrt() / layer.batch_view_limit).clamp_min(1)
    if groups > 0:
        x_ln = standardized(p.unflatten(2, (groups, -1)), (1, 3), layer.layer_eps).flatten(2)
    else:
        x_ln = F.rms_norm(p, p.shape[2:], eps=layer.layer_eps) if groups else standardized(p, 2, layer.layer_eps)
    mixed = layer.alpha_bn * x_bn + layer.alpha_ln * x_ln + layer.alpha_in * standardized(p, 1, layer.eps)
    return (mixed * layer.weight + layer.bias).reshape(x.shape)


def binorm(q, k, v):
    return F.normalize(q, dim=-1) @ F.normalize(k.mT @ v, dim=-2)


def randomized(module, spread=0.3):
    """The module with every parameter and running statistic moved off its starting value."""
    with torch.no_grad():
        for name, tensor in module.state_dict().items():
            if tensor.is_floating_point():
                noise = spread * torch.randn_like(tensor)
                tensor.add_(noise.abs() if name.endswith("running_var") else noise * (0.1 if tensor.dim() > 1 else 1))
    return module


def assert_near(actual, expected, tolerance=2e-5, name=""):
    """Within `tolerance` of the expected tensor's largest value."""
    assert actual.shape == expected.shape
    error = (actual.double() - expected).abs().max() / expected.abs().max().clamp_min(1e-3)
    assert error <= tolerance, f"{name}: off by {error:.2g} of the largest value"


def assert_matches(module, x, equation=None, tolerance=2e-5):
    """The module's output and every gradient against `equation`, by default its own reference, in float64."""
    exact, x64 = copy.deepcopy(module).double(), x.detach().double().requires_grad_()
    x = x.detach().requires_grad_()
    with normvit.backend("reference"):
        expected = equation(exact, x64) if equation else exact(x64)
    actual = module(x)
    grad = torch.randn_like(actual)
    actual.backward(grad)
    expected.backward(grad.double())
    assert actual.dtype == x.dtype
    assert_near(actual, expected, tolerance, "output")
    assert_near(x.grad, x64.grad, tolerance, "input gradient")
    for (name, parameter), twin in zip(module.named_parameters(), exact.parameters(), strict=True):
        assert_near(parameter.grad, twin.grad, tolerance, name)


def fused_steps(y):
    """How many fused branches and norms lie behind y in its graph."""
    seen, queue = set(), [y.grad_fn]
    while queue:
        if (node := queue.pop()) is not None and node not in seen:
            seen.add(node)
            queue += [parent for parent, _ in node.next_functions]
    return sum(node.name() == "_FusedBackward" for node in seen)


def flat_gradients(model):
    return torch.cat([p.grad.flatten() for p in model.parameters() if p.requires_grad])
