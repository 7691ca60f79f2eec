"""BiNorm's Triton kernels, in float32, over (N, T, H, D) tensors with a contiguous last axis. v has E channels."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from normvit.ops.gpu.grid import ceil_div, launch, program, program_tile, spans

_MAX_SPANS = 16


@triton.jit
def _load_tile(
    x: tl.tensor,
    head: tl.tensor,
    t: tl.tensor,
    stride_batch: tl.int64,
    stride_token: tl.int64,
    stride_head: tl.int64,
    T: tl.int64,
    H: tl.int64,
    width: tl.int64,
    BLOCK: tl.constexpr,
) -> tl.tensor:
    """Load tokens `t` of one head as float32, with zeros past the ends. `head` counts over samples and heads."""
    d = tl.arange(0, BLOCK)[None, :]
    offsets = head // H * stride_batch + head % H * stride_head + t[:, None] * stride_token + d
    return tl.load(x + offsets, (t < T)[:, None] & (d < width), 0.0).to(tl.float32)


@triton.jit
def _store_tile(
    y: tl.tensor,
    values: tl.tensor,
    head: tl.tensor,
    t: tl.tensor,
    T: tl.int64,
    H: tl.int64,
    width: tl.int64,
    BLOCK: tl.constexpr,
) -> None:
    """Store tokens `t` of one head in a contiguous tensor."""
    d = tl.arange(0, BLOCK)[None, :]
    tl.store(y + ((head // H * T + t[:, None]) * H + head % H) * width + d, values, (t < T)[:, None] & (d < width))


@triton.jit
def _inverse_length(x: tl.tensor, AXIS: tl.constexpr) -> tl.tensor:
    """Return 1 / length along an axis, or 0 for a zero vector, which then gets no gradient."""
    squares = tl.sum(x * x, AXIS, keep_dims=True)
    return tl.where(squares > 1e-24, 1.0 / tl.sqrt(tl.maximum(squares, 1e-24)), 0.0)


@triton.jit
def _l2_normalize_backward(grad: tl.tensor, x: tl.tensor, AXIS: tl.constexpr) -> tl.tensor:
    scale = _inverse_length(x, AXIS)
    return scale * (grad - x * scale * tl.sum(x * scale * grad, AXIS, keep_dims=True))


@triton.jit
def _product(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.dot(a, b, input_precision="ieee")


@triton.jit
def _context_offsets(index: tl.tensor, BLOCK_D: tl.constexpr, BLOCK_E: tl.constexpr) -> tl.tensor:
    """Return the offsets of one (BLOCK_D, BLOCK_E) matrix in a stack of them."""
    return (index * BLOCK_D + tl.arange(0, BLOCK_D)[:, None]) * BLOCK_E + tl.arange(0, BLOCK_E)[None, :]


@triton.jit
def _sum_partials(
    partial: tl.tensor, head: tl.tensor, S: tl.int64, BLOCK_D: tl.constexpr, BLOCK_E: tl.constexpr
) -> tl.tensor:
    """Return the sum of one head's S partial matrices."""
    total = tl.zeros((BLOCK_D, BLOCK_E), tl.float32)
    for s in range(S):
        total += tl.load(partial + _context_offsets(head * S + s, BLOCK_D, BLOCK_E))
    return total


@triton.jit
def _partial_context(
    a: tl.tensor,
    b: tl.tensor,
    partial: tl.tensor,
    stride_a_batch: tl.int64,
    stride_a_token: tl.int64,
    stride_a_head: tl.int64,
    stride_b_batch: tl.int64,
    stride_b_token: tl.int64,
    stride_b_head: tl.int64,
    T: tl.int64,
    H: tl.int64,
    D: tl.int64,
    E: tl.int64,
    S: tl.int64,
    span: tl.int64,
    NORMALIZE: tl.constexpr,
    BLOCK_T: tl.constexpr,
    BLOCK_D: tl.constexpr,
    BLOCK_E: tl.constexpr,
) -> None:
    """Store a^T b over one of S spans of tokens, with a's rows scaled to length 1 if NORMALIZE."""
    head, total = program() // S, tl.zeros((BLOCK_D, BLOCK_E), tl.float32)
    for start in range(0, span, BLOCK_T):
        t = program() % S * span + start + tl.arange(0, BLOCK_T)
        left = _load_tile(a, head, t, stride_a_batch, stride_a_token, stride_a_head, T, H, D, BLOCK_D)
        if NORMALIZE:
            left *= _inverse_length(left, 1)
        right = _load_tile(b, head, t, stride_b_batch, stride_b_token, stride_b_head, T, H, E, BLOCK_E)
        total += _product(tl.trans(left), right)
    tl.store(partial + _context_offsets(program(), BLOCK_D, BLOCK_E), total)


@triton.jit
def _attend(
    q: tl.tensor,
    grad: tl.tensor,
    contexts: tl.tensor,
    y: tl.tensor,
    stride_q_batch: tl.int64,
    stride_q_token: tl.int64,
    stride_q_head: tl.int64,
    stride_grad_batch: tl.int64,
    stride_grad_token: tl.int64,
    stride_grad_head: tl.int64,
    T: tl.int64,
    H: tl.int64,
    D: tl.int64,
    E: tl.int64,
    S: tl.int64,
    BACKWARD: tl.constexpr,
    BLOCK_T: tl.constexpr,
    BLOCK_D: tl.constexpr,
    BLOCK_E: tl.constexpr,
) -> None:
    """For one tile of tokens, store l2(q) @ l2(k^T v). If BACKWARD, store q's gradient; only then is `grad` read."""
    head, t = program_tile(T, BLOCK_T)
    context = _sum_partials(contexts, head, S, BLOCK_D, BLOCK_E)
    context *= _inverse_length(context, 0)
    queries = _load_tile(q, head, t, stride_q_batch, stride_q_token, stride_q_head, T, H, D, BLOCK_D)
    if BACKWARD:
        g = _load_tile(grad, head, t, stride_grad_batch, stride_grad_token, stride_grad_head, T, H, E, BLOCK_E)
        _store_tile(y, _l2_normalize_backward(_product(g, tl.trans(context)), queries, 1), head, t, T, H, D, BLOCK_D)
    else:
        _store_tile(y, _product(queries * _inverse_length(queries, 1), context), head, t, T, H, E, BLOCK_E)


@triton.jit
def _key_value_gradients(
    k: tl.tensor,
    v: tl.tensor,
    contexts: tl.tensor,
    grad_contexts: tl.tensor,
    grad_k: tl.tensor,
    grad_v: tl.tensor,
    stride_k_batch: tl.int64,
    stride_k_token: tl.int64,
    stride_k_head: tl.int64,
    stride_v_batch: tl.int64,
    stride_v_token: tl.int64,
    stride_v_head: tl.int64,
    T: tl.int64,
    H: tl.int64,
    D: tl.int64,
    E: tl.int64,
    S: tl.int64,
    grad_spans: tl.int64,
    BLOCK_T: tl.constexpr,
    BLOCK_D: tl.constexpr,
    BLOCK_E: tl.constexpr,
) -> None:
    """Store the gradients of k and v for one tile of tokens."""
    head, t = program_tile(T, BLOCK_T)
    grad_unit = _sum_partials(grad_contexts, head, grad_spans, BLOCK_D, BLOCK_E)
    grad_context = _l2_normalize_backward(grad_unit, _sum_partials(contexts, head, S, BLOCK_D, BLOCK_E), 0)
    values = _load_tile(v, head, t, stride_v_batch, stride_v_token, stride_v_head, T, H, E, BLOCK_E)
    _store_tile(grad_k, _product(values, tl.trans(grad_context)), head, t, T, H, D, BLOCK_D)
    keys = _load_tile(k, head, t, stride_k_batch, stride_k_token, stride_k_head, T, H, D, BLOCK_D)
    _store_tile(grad_v, _product(keys, grad_context), head, t, T, H, E, BLOCK_E)


def _blocks(a: Tensor, b: Tensor) -> dict[str, Any]:
    """Return the tile sizes and warp count for heads as wide as a's and b's. tl.dot needs sides of at least 16."""
    BLOCK_D, BLOCK_E = (max(16, 1 << (x.shape[3] - 1).bit_length()) for x in (a, b))
    return {
        "BLOCK_T": max(16, 2048 // max(BLOCK_D, BLOCK_E)),
        "BLOCK_D": BLOCK_D,
        "BLOCK_E": BLOCK_E,
        "num_warps": 4 if BLOCK_D * BLOCK_E <= 1024 else 8,
    }


def _sum_over_tokens(a: Tensor, b: Tensor, unit: bool) -> Tensor:
    """Return each head's a^T b as partial sums over spans of tokens. The kernel that reads them adds them up."""
    (N, T, H, D), blocks = a.shape, _blocks(a, b)
    S, span = spans(T, blocks["BLOCK_T"], N * H, _MAX_SPANS)
    partial = a.new_empty((N * H, S, blocks["BLOCK_D"], blocks["BLOCK_E"]), dtype=torch.float32)
    strides = (*a.stride()[:3], *b.stride()[:3])
    launch(_partial_context, N * H * S, a, b, partial, *strides, T, H, D, b.shape[3], S, span, NORMALIZE=unit, **blocks)
    return partial


def _over_tokens(kernel: Any, inputs: tuple[Tensor, ...], others: tuple[Tensor, ...], v: Tensor, *counts: int) -> None:
    """Launch a kernel with one program for each head and tile of tokens."""
    (N, T, H, D), blocks = inputs[0].shape, _blocks(inputs[0], v)
    strides = [stride for x in inputs for stride in x.stride()[:3]]
    programs = N * H * ceil_div(T, blocks["BLOCK_T"])
    launch(kernel, programs, *inputs, *others, *strides, T, H, D, v.shape[3], *counts, **blocks)


def binorm_forward(q: Tensor, k: Tensor, v: Tensor, y: Tensor) -> None:
    contexts = _sum_over_tokens(k, v, False)
    _over_tokens(_attend, (q, q), (contexts, y), v, contexts.shape[1], False)


def binorm_backward(
    grad: Tensor, q: Tensor, k: Tensor, v: Tensor, grad_q: Tensor, grad_k: Tensor, grad_v: Tensor
) -> None:
    contexts, grad_contexts = _sum_over_tokens(k, v, False), _sum_over_tokens(q, grad, True)
    _over_tokens(_attend, (q, grad), (contexts, grad_q), v, contexts.shape[1], True)
    counts = contexts.shape[1], grad_contexts.shape[1]
    _over_tokens(_key_value_gradients, (k, v), (contexts, grad_contexts, grad_k, grad_v), v, *counts)
