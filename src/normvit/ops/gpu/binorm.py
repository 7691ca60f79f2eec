"""BiNorm over (N, T, H, D) tensors whose last axis is dense. Values have E channels. Every product is in float32."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from normvit.ops.gpu.grid import ceil_div, launch, program, spans

_MOST_SPANS = 16


@triton.jit
def _tile(
    x: tl.tensor,
    head: tl.tensor,
    t: tl.tensor,
    by_sample: int,
    by_token: int,
    by_head: int,
    T: int,
    H: int,
    width: int,
    BLOCK: tl.constexpr,
) -> tl.tensor:
    d = tl.arange(0, BLOCK)[None, :]
    at = head // H * by_sample + head % H * by_head + t[:, None] * by_token + d
    return tl.load(x + at, (t < T)[:, None] & (d < width), 0.0).to(tl.float32)


@triton.jit
def _put(
    y: tl.tensor, values: tl.tensor, head: tl.tensor, t: tl.tensor, T: int, H: int, width: int, BLOCK: tl.constexpr
) -> None:
    d = tl.arange(0, BLOCK)[None, :]
    tl.store(y + ((head // H * T + t[:, None]) * H + head % H) * width + d, values, (t < T)[:, None] & (d < width))


@triton.jit
def _inverse_length(x: tl.tensor, AXIS: tl.constexpr) -> tl.tensor:
    """0 for a vector of no length, which so stays zero and passes no gradient."""
    squares = tl.sum(x * x, AXIS, keep_dims=True)
    return tl.where(squares > 1e-24, 1.0 / tl.sqrt(tl.maximum(squares, 1e-24)), 0.0)


@triton.jit
def _through_unit_length(grad: tl.tensor, x: tl.tensor, AXIS: tl.constexpr) -> tl.tensor:
    scale = _inverse_length(x, AXIS)
    return scale * (grad - x * scale * tl.sum(x * scale * grad, AXIS, keep_dims=True))


@triton.jit
def _product(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.dot(a, b, input_precision="ieee")


@triton.jit
def _total(partial: tl.tensor, head: tl.tensor, S: int, BD: tl.constexpr, BE: tl.constexpr) -> tl.tensor:
    total = tl.zeros((BD, BE), tl.float32)
    for s in range(S):
        total += tl.load(
            partial + (head * S + s) * BD * BE + tl.arange(0, BD)[:, None] * BE + tl.arange(0, BE)[None, :]
        )
    return total


@triton.jit
def _outer(
    a: tl.tensor,
    b: tl.tensor,
    partial: tl.tensor,
    an: int,
    at: int,
    ah: int,
    bn: int,
    bt: int,
    bh: int,
    T: int,
    H: int,
    D: int,
    E: int,
    S: int,
    span: int,
    UNIT: tl.constexpr,
    BT: tl.constexpr,
    BD: tl.constexpr,
    BE: tl.constexpr,
) -> None:
    """a^T b over one span of tokens, with a's rows at unit length if UNIT."""
    head, total = program() // S, tl.zeros((BD, BE), tl.float32)
    for start in range(0, span, BT):
        t = program() % S * span + start + tl.arange(0, BT)
        left = _tile(a, head, t, an, at, ah, T, H, D, BD)
        if UNIT:
            left *= _inverse_length(left, 1)
        total += _product(tl.trans(left), _tile(b, head, t, bn, bt, bh, T, H, E, BE))
    tl.store(partial + program() * BD * BE + tl.arange(0, BD)[:, None] * BE + tl.arange(0, BE)[None, :], total)


@triton.jit
def _attend(
    q: tl.tensor,
    contexts: tl.tensor,
    y: tl.tensor,
    qn: int,
    qt: int,
    qh: int,
    T: int,
    H: int,
    D: int,
    E: int,
    S: int,
    BT: tl.constexpr,
    BD: tl.constexpr,
    BE: tl.constexpr,
) -> None:
    head, t = program() // tl.cdiv(T, BT), program() % tl.cdiv(T, BT) * BT + tl.arange(0, BT)
    context, queries = _total(contexts, head, S, BD, BE), _tile(q, head, t, qn, qt, qh, T, H, D, BD)
    _put(
        y, _product(queries * _inverse_length(queries, 1), context * _inverse_length(context, 0)), head, t, T, H, E, BE
    )


@triton.jit
def _query_gradient(
    q: tl.tensor,
    grad: tl.tensor,
    contexts: tl.tensor,
    grad_q: tl.tensor,
    qn: int,
    qt: int,
    qh: int,
    gn: int,
    gt: int,
    gh: int,
    T: int,
    H: int,
    D: int,
    E: int,
    S: int,
    BT: tl.constexpr,
    BD: tl.constexpr,
    BE: tl.constexpr,
) -> None:
    head, t = program() // tl.cdiv(T, BT), program() % tl.cdiv(T, BT) * BT + tl.arange(0, BT)
    context, queries = _total(contexts, head, S, BD, BE), _tile(q, head, t, qn, qt, qh, T, H, D, BD)
    back = _product(_tile(grad, head, t, gn, gt, gh, T, H, E, BE), tl.trans(context * _inverse_length(context, 0)))
    _put(grad_q, _through_unit_length(back, queries, 1), head, t, T, H, D, BD)


@triton.jit
def _key_value_gradients(
    k: tl.tensor,
    v: tl.tensor,
    contexts: tl.tensor,
    backs: tl.tensor,
    grad_k: tl.tensor,
    grad_v: tl.tensor,
    kn: int,
    kt: int,
    kh: int,
    vn: int,
    vt: int,
    vh: int,
    T: int,
    H: int,
    D: int,
    E: int,
    S: int,
    back_spans: int,
    BT: tl.constexpr,
    BD: tl.constexpr,
    BE: tl.constexpr,
) -> None:
    head, t = program() // tl.cdiv(T, BT), program() % tl.cdiv(T, BT) * BT + tl.arange(0, BT)
    back = _through_unit_length(_total(backs, head, back_spans, BD, BE), _total(contexts, head, S, BD, BE), 0)
    _put(grad_k, _product(_tile(v, head, t, vn, vt, vh, T, H, E, BE), tl.trans(back)), head, t, T, H, D, BD)
    _put(grad_v, _product(_tile(k, head, t, kn, kt, kh, T, H, D, BD), back), head, t, T, H, E, BE)


def _blocks(a: Tensor, b: Tensor) -> dict[str, Any]:
    """tl.dot needs sides of at least 16."""
    BD, BE = (max(16, 1 << (x.shape[3] - 1).bit_length()) for x in (a, b))
    return {"BT": max(16, 2048 // max(BD, BE)), "BD": BD, "BE": BE, "num_warps": 4 if BD * BE <= 1024 else 8}


def _sum_over_tokens(a: Tensor, b: Tensor, unit: bool) -> Tensor:
    """Each head's a^T b, in parts that whoever reads it adds up."""
    (N, T, H, D), blocks = a.shape, _blocks(a, b)
    S, span = spans(T, blocks["BT"], N * H, _MOST_SPANS)
    partial = a.new_empty((N * H, S, blocks["BD"], blocks["BE"]), dtype=torch.float32)
    strides = (*a.stride()[:3], *b.stride()[:3])
    launch(_outer, N * H * S, a, b, partial, *strides, T, H, D, b.shape[3], S, span, UNIT=unit, **blocks)
    return partial


def _over_tokens(kernel: Any, inputs: tuple[Tensor, ...], others: tuple[Tensor, ...], v: Tensor, *counts: int) -> None:
    (N, T, H, D), blocks = inputs[0].shape, _blocks(inputs[0], v)
    strides = [stride for x in inputs for stride in x.stride()[:3]]
    launch(
        kernel, N * H * ceil_div(T, blocks["BT"]), *inputs, *others, *strides, T, H, D, v.shape[3], *counts, **blocks
    )


def binorm_forward(q: Tensor, k: Tensor, v: Tensor, y: Tensor) -> None:
    contexts = _sum_over_tokens(k, v, False)
    _over_tokens(_attend, (q,), (contexts, y), v, contexts.shape[1])


def binorm_backward(
    grad: Tensor, q: Tensor, k: Tensor, v: Tensor, grad_q: Tensor, grad_k: Tensor, grad_v: Tensor
) -> None:
    contexts, backs = _sum_over_tokens(k, v, False), _sum_over_tokens(q, grad, True)
    _over_tokens(_query_gradient, (q, grad), (contexts, grad_q), v, contexts.shape[1])
    _over_tokens(_key_value_gradients, (k, v), (contexts, backs, grad_k, grad_v), v, contexts.shape[1], backs.shape[1])
