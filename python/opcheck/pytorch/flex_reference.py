"""What `flex_attention` and its gradient compute, in plain operators that a trace turns into a graph.

The functions take the arguments of PyTorch's two higher-order operators, and round where its kernels do.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

Function = Callable[..., Any]


def _for_each_score(function: Function, *like_scores: Tensor, out_dims: Any = 0) -> Any:
    """Applies a function of a score's four indices, and then of these tensors' elements at that place."""
    from torch._dynamo._trace_wrapped_higher_order_op import TransformGetItemToIndex

    for axis in reversed(range(4)):
        places = [0 if other == axis else None for other in range(4)]
        function = torch.vmap(function, (*places, *[0] * len(like_scores)), out_dims)
    indices = [torch.arange(extent, device=like_scores[0].device) for extent in like_scores[0].shape]
    with TransformGetItemToIndex():
        return function(*indices, *like_scores)


class _Form(NamedTuple):
    """The arguments that have no gradient."""

    score_mod: Function
    block_mask: tuple[Any, ...]
    scale: float
    options: dict[str, Any]
    mask_buffers: Sequence[Any]
    is_compiled: bool
    joint_graph: Function | None = None  # The gradient of `score_mod`, with the casts that PyTorch gave it

    @property
    def unit(self) -> float:
        """Of the logsumexp and the largest scores: most kernels work in base 2."""
        return 1.0 if self.is_compiled and self.options.get("BACKEND") == "FLASH" else math.log(2)

    def scaled_scores(self, q: Tensor, k: Tensor) -> Tensor:
        keys = _wide(_for_each_query_head(k, q)).mT
        if self.is_compiled and self.options.get("PRESCALE_QK"):
            return _wide((_wide(q) * (self.scale / self.unit)).to(q.dtype)) @ keys * self.unit
        return _wide(q) @ keys * self.scale

    def seen(self, scores: Tensor) -> Tensor:
        seen: Tensor = _for_each_score(lambda *at: self.block_mask[-1](*at[:4], *self.mask_buffers), scores)
        if not self.is_compiled:
            return seen
        # A kernel visits only the listed blocks, and asks no mask in the full ones.
        counts, columns, full_counts, full_columns = self.block_mask[2:6]
        seen = seen & self._in_blocks(counts, columns, scores.shape)
        return (
            seen if full_counts is None else seen | self._in_blocks(full_counts, full_columns, scores.shape)
        )

    def modified(self, scores: Tensor, buffers: Sequence[Any]) -> Tensor:
        changed = _for_each_score(lambda *at: self.score_mod(at[4], *at[:4], *buffers), scores)
        return torch.where(self.seen(scores), changed.to(scores.dtype), -math.inf)

    def pulled_back(self, scores: Tensor, slopes: Tensor, buffers: Sequence[Any]) -> list[Any]:
        """The gradients of the scores and of the buffers, from that of the modified scores."""
        if (joint := self.joint_graph) is not None:
            out_dims = [0, *[None] * (4 + len(buffers))]
            found = _for_each_score(
                lambda *at: joint(at[4], *at[:4], at[5], *buffers), scores, slopes, out_dims=out_dims
            )
            of_buffers = [x if x is None else x.to(like.dtype) for x, like in zip(found[5:], buffers)]
            return [torch.where(self.seen(scores), found[0], 0.0), *of_buffers]
        with torch.enable_grad():
            leaves = [x.detach().requires_grad_() if _is_learnt(x) else x for x in buffers]
            changed = self.modified(scores := scores.detach().requires_grad_(), leaves)
        wanted = [scores, *filter(_is_learnt, leaves)]
        found = iter(torch.autograd.grad(changed, wanted, slopes, materialize_grads=True))
        return [next(found) if _is_learnt(x) else None for x in (scores, *leaves)]

    def _in_blocks(self, counts: Tensor, columns: Tensor, shape: Sequence[int]) -> Tensor:
        """For each row of blocks, `columns` starts with those of `counts` blocks."""
        height, width = self.block_mask[-3:-1]
        upto = functools.partial(torch.arange, device=counts.device)
        is_used = upto(columns.shape[-1]) < counts[..., None]
        listed = ((columns[..., None] == upto(-(-shape[3] // width))) & is_used[..., None]).any(-2)
        for axis in (0, 1):  # A mask may have fewer of either, and is then read round and round
            if listed.shape[axis] not in (1, shape[axis]):
                listed = listed.index_select(axis, upto(shape[axis]) % listed.shape[axis])
        return listed.index_select(2, upto(shape[2]) // height).index_select(3, upto(shape[3]) // width)

    def forward(self, q: Tensor, k: Tensor, v: Tensor, buffers: Sequence[Any]) -> tuple[Tensor, ...]:
        scores = self.modified(self.scaled_scores(q, k), buffers)
        weights = torch.ops.aten._safe_softmax(scores, -1).to(q.dtype)
        result = weights @ _for_each_query_head(v, q).to(q.dtype)
        return result, scores.logsumexp(-1) / self.unit, scores.amax(-1) / self.unit

    def backward(
        self,
        operands: Sequence[Tensor],
        dy: Tensor | None,
        d_logsumexp: Tensor | None,
        buffers: Sequence[Any],
    ) -> list[Tensor | None]:
        """The gradients of the queries, the keys and the values, and then those of the buffers."""
        q, k, v, y, logsumexp = operands
        dy = torch.zeros_like(y) if dy is None else dy
        scaled = self.scaled_scores(q, k)
        shift = torch.where(logsumexp == -math.inf, 0.0, logsumexp * self.unit)
        weights = (self.modified(scaled, buffers) - shift[..., None]).exp()
        mean = (_wide(y) * _wide(dy)).sum(-1)
        if d_logsumexp is not None:
            mean = mean - d_logsumexp / self.unit
        slopes = weights * (_wide(dy) @ _wide(_for_each_query_head(v, q)).mT - mean[..., None])
        d_scaled, *of_buffers = self.pulled_back(scaled, slopes, buffers)
        d_scores = (d_scaled * self.scale).to(q.dtype)
        return [
            d_scores @ _for_each_query_head(k, q),
            _summed_like(d_scores.mT @ q, k),
            _summed_like(weights.to(q.dtype).mT @ dy, v),
            *of_buffers,
        ]


def _is_learnt(buffer: Any) -> bool:
    return isinstance(buffer, Tensor) and buffer.requires_grad


def _wide(x: Tensor) -> Tensor:
    return x if x.dtype == torch.float64 else x.float()


def _for_each_query_head(x: Tensor, q: Tensor) -> Tensor:
    sharing = q.shape[1] // x.shape[1]
    return x if sharing == 1 else x[:, :, None].expand(-1, -1, sharing, -1, -1).flatten(1, 2)


def _summed_like(gradient: Tensor, x: Tensor) -> Tensor:
    """Over the query heads and the sequences that share `x`."""
    if gradient.shape[1] != x.shape[1]:
        gradient = gradient.unflatten(1, (x.shape[1], -1)).sum(2)
    return gradient if len(gradient) == len(x) else gradient.sum(0, keepdim=True)


class _Attention(torch.autograd.Function):
    """Kernels take the gradient from the stored result, which rounds otherwise than autograd would."""

    @staticmethod
    def forward(ctx: Any, form: _Form, q: Tensor, k: Tensor, v: Tensor, *buffers: Any) -> Any:
        y, logsumexp, largest = form.forward(q, k, v, buffers)
        ctx.save_for_backward(q, k, v, y, logsumexp)
        ctx.set_materialize_grads(False)
        ctx.mark_non_differentiable(largest)
        ctx.form, ctx.buffers = form, buffers
        return y, logsumexp, largest

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor | None) -> Any:
        return None, *ctx.form.backward(ctx.saved_tensors, upstream[0], upstream[1], ctx.buffers)


def forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    score_mod: Function,
    block_mask: tuple[Any, ...],
    scale: float,
    kernel_options: dict[str, Any],
    score_mod_other_buffers: Sequence[Any] = (),
    mask_mod_other_buffers: Sequence[Any] = (),
    *,
    is_compiled: bool = True,
) -> Any:
    form = _Form(score_mod, block_mask, scale, kernel_options, mask_mod_other_buffers, is_compiled)
    device = query.device.type
    if torch.is_autocast_enabled(device) and query.dtype != torch.float64:
        query, key, value = (x.to(torch.get_autocast_dtype(device)) for x in (query, key, value))
    with torch.autocast(device, enabled=False):
        return _Attention.apply(form, query, key, value, *score_mod_other_buffers)  # type: ignore[no-untyped-call,unused-ignore]


def backward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    out: Tensor,
    logsumexp: Tensor,
    grad_out: Tensor | None,
    grad_logsumexp: Tensor | None,
    fw_graph: Function,
    joint_graph: Function,
    block_mask: tuple[Any, ...],
    scale: float,
    kernel_options: dict[str, Any],
    score_mod_other_buffers: Sequence[Any] = (),
    mask_mod_other_buffers: Sequence[Any] = (),
    *,
    is_compiled: bool = True,
) -> Any:
    form = _Form(
        fw_graph, block_mask, scale, kernel_options, mask_mod_other_buffers, is_compiled, joint_graph
    )
    buffers = score_mod_other_buffers
    with torch.autocast(query.device.type, enabled=False):
        gradients = form.backward((query, key, value, out, logsumexp), grad_out, grad_logsumexp, buffers)
    return *gradients[:3], tuple(gradients[3:])


REFERENCES: dict[str, Function] = {"flex_attention": forward, "flex_attention_backward": backward}
