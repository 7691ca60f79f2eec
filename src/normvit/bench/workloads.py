"""The calls that the benchmark times. The peers get channels-last memory and inference mode, as our models do."""

import copy
from typing import Any

import timm
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from normvit.bench.race import Work
from normvit.bench.runtimes import onnx_runtime_call
from normvit.models.timm_models import size_arguments
from normvit.ops import backend


def model_at(name: str, side: int, device: torch.device) -> nn.Module:
    """Create a timm model with random weights for images of this side, in channels-last memory."""
    model: Any = timm.create_model(name, **size_arguments(name, side, keep_stem=True))
    return model.to(device, memory_format=torch.channels_last)


def images(count: int, side: int, device: torch.device) -> Tensor:
    return torch.randn(count, 3, side, side, device=device).contiguous(memory_format=torch.channels_last)


def autocast(x: Tensor) -> torch.autocast:
    """Return the autocast that measurements use: bfloat16 on a GPU, and none on the CPU."""
    return torch.autocast(x.device.type, torch.bfloat16, enabled=x.is_cuda)


def inference(model: Any, x: Tensor, on: str = "auto") -> Work:
    """Return a call that runs the model on x in inference mode, on the backend `on`."""

    def run() -> Tensor:
        with backend(on), torch.inference_mode(), autocast(x):
            return model(x)

    return run


def training_step(model: Any, x: Tensor, on: str = "auto") -> Work:
    """Return a call that runs the model forward and backward, with no optimizer."""
    labels = torch.zeros(len(x), dtype=torch.long, device=x.device)

    def run() -> None:
        model.zero_grad()
        with backend(on):
            with autocast(x):
                loss = F.cross_entropy(model(x), labels)
            loss.backward()

    return run


def layer_step(layer: nn.Module, x: Tensor, on: str = "auto") -> Work:
    """Return a call that runs one layer forward and backward."""
    grad, inputs = torch.randn_like(x), [x.requires_grad_(), *layer.parameters()]

    def run() -> object:
        with backend(on):
            return torch.autograd.grad(layer(x), inputs, grad)

    return run


def compiled(model: nn.Module) -> Any:
    """Return a torch.compile copy of the model. In eval mode its weights are frozen, so that they can be prepacked."""
    options: Any = None if model.training else {"freezing": True}
    return torch.compile(copy.deepcopy(model), options=options, dynamic=False)


def in_onnx_runtime(model: nn.Module, x: Tensor) -> Work:
    """Return a call that runs the model in ONNX Runtime, exported as `normvit export` does it."""
    from normvit.exporting.folding import folded
    from normvit.exporting.tracing import logits_graph

    fixed = getattr(model, "pretrained_cfg", {}).get("fixed_input_size")
    graph = logits_graph(folded(model), x.contiguous(), (0,) if fixed else (0, 2, 3), by_trace=True)
    return onnx_runtime_call(graph.SerializeToString(), x)


def products_alone(model: nn.Module, x: Tensor) -> dict[str, Work]:
    """Return calls that run only the model's matrix products, in MKL and in oneDNN, as a floor for its time."""
    shapes: list[tuple[int, int, int]] = []

    def note(module: Any, _: object, output: Tensor) -> None:
        shapes.append((output.numel() // len(module.weight), module.weight[0].numel(), len(module.weight)))

    probe = copy.deepcopy(model)
    for module in probe.modules():
        if isinstance(module, nn.Linear) or (isinstance(module, nn.Conv2d) and module.groups == 1):
            module.register_forward_hook(note)
    inference(probe, x, "reference")()
    # Activations are shared between equal shapes, since in a model they are still in cache. Weights are not.
    rows = {(m, k, n): (torch.randn(1, 1, m, k), torch.empty(1, 1, m, n)) for m, k, n in shapes}
    products = [(*rows[m, k, n], torch.randn(n, k)) for m, k, n in shapes]
    floors: dict[str, Work] = {"MKL": lambda: [torch.mm(a[0, 0], w.t(), out=y[0, 0]) for a, y, w in products]}
    if torch.backends.mkldnn.is_available():
        ops = torch.ops.mkldnn
        reordered = [(a[0, 0], ops._reorder_linear_weight(w, a.shape[2])) for a, _, w in products]
        floors["oneDNN"] = lambda: all(ops._linear_pointwise(a, w, None, "none", [], "").dim() for a, w in reordered)
    return floors
