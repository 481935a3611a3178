"""Calls that reach the ATen operators which calls.py does not."""

from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from draw import Call, data, positive
from torch import rand, randint

aten = torch.ops.aten


@dataclass
class Direct(Call):
    """Its `api` is the function itself."""

    def mapped(self, change):
        call = super().mapped(change)
        return Direct(call.api, call.args, call.kwargs)

    def run(self):
        copy = self.mapped(torch.clone)
        return self.api(*copy.args, **copy.kwargs)


def call(function, *args, **kwargs):
    return Direct(function, args, kwargs)


def subscript_calls():
    x, i, j = data(4, 5, 6, 3), randint(-4, 4, (2, 1)), randint(0, 3, (3,))
    mask = rand(5, 6) < 0.5
    for key in [[i], [None, i, j], [i, None, j], [None, i, None, j], [None, mask], [j[:1], mask]]:
        yield call(aten.index, x, key)
        yield call(aten.index_put, x, key, data(*aten.index(x, key).shape), True)
        yield call(aten.index_put_, x, key, data(*aten.index(x, key).shape))
    yield call(torch.index_put, x, [i], data(3))
    yield call(torch.index_fill, x, 1, j, 0.3)
    yield call(torch.index_copy, x, -2, torch.tensor([4, 1]), data(4, 5, 2, 3))
    yield call(torch.repeat_interleave, x, j + 1, dim=3)
    yield call(lambda t: torch.masked_select(t.detach(), mask[..., None]), x)
    yield call(lambda t: t[1, -4:, ::4, :-1], x)
    yield call(lambda t: t[:, -2], x)


def other_calls():
    x, y = data(6, 20), data(6, 20)
    yield call(torch.Tensor.copy_, x, data(20))
    yield call(torch.Tensor.copy_, x, randint(0, 9, (6, 1)))
    yield call(torch.Tensor.to, x, torch.float16)
    yield call(torch.Tensor.fill_, x, 0.1)
    yield call(torch.Tensor.fill_, x, data())
    yield call(torch.Tensor.zero_, x)
    yield call(torch.Tensor.new_full, x, [3], 7)
    yield call(torch.scalar_tensor, 2.5)
    yield call(lambda a, b: torch.xlogy(a.detach(), b.detach()), x, positive(6, 20))
    yield call(lambda p: torch.logit(p.detach()), 0.1 + 0.3 * rand(6, 20))
    yield call(F.threshold, x, 0.5, -2.0)
    for function in [F.elu_, F.selu_, F.celu_, F.leaky_relu_, torch.sigmoid_]:
        yield call(function, x)
    yield call(torch.addmv, data(6), x, data(20), alpha=2)
    yield call(torch.addr, x, data(6), data(20))
    yield call(F.dropout, data(50, 40), 0.3)
    yield call(torch.native_dropout, data(50, 40).relu(), 0.3, True)
    yield call(lambda p: torch.bernoulli(p.detach()), rand(900))
    yield call(aten._safe_softmax, x.index_fill(0, torch.tensor(2), -torch.inf), 1)
    yield call(aten._native_batch_norm_legit, x, y[0], y[1], True, 0.1, 1e-5)
    yield call(aten._batch_norm_with_update, x, y[0], y[1], y[2].detach(), positive(20), 0.1, 1e-5)
    yield call(lambda a, b: torch.add(a, b, alpha=2, out=torch.empty_like(a)), x, y)
    yield call(lambda a, b: torch.mm(a, b.T, out=a.new_empty(0)), x, y)
    yield call(lambda a: torch.topk(a, 3, out=(a.new_empty(0), torch.empty(0, dtype=torch.long))), x)
    yield call(lambda a: torch.max(a, 1, out=(a.new_empty(0), torch.empty(0, dtype=torch.long))), x)
    yield call(torch.inference_mode()(composite_functions), x, y)
    q = data(1, 2, 9, 8).contiguous()
    yield call(F.scaled_dot_product_attention, q, q, q, dropout_p=0.2)
    yield call(F.scaled_dot_product_attention, q, q, q, rand(9, 9) < torch.arange(9)[:, None] / 4)


def composite_functions(x, y):
    """Under inference_mode, these reach the dispatcher whole."""
    h = F.layer_norm(F.linear(x, y, y[:, 0]), [6]).softmax(-1)
    h = F.scaled_dot_product_attention(h[None, None], h[None, None], h[None, None], is_causal=True)
    return F.cross_entropy(
        F.conv2d(h, h[..., :2, :2], padding=1)[0, 0] @ h[0, 0, :1, :1].expand(7, 3), LABELS
    )


LABELS = torch.tensor([0, 1, 2, 0, 1, 2, 0])


def extra_calls(dtype):
    return [each.to(dtype) for family in [subscript_calls, other_calls] for each in family()]


def optimizer_steps(dtype):
    """Functions that each take a step on two parameters."""
    optimizers = [
        partial(torch.optim.AdamW, foreach=False),
        partial(torch.optim.AdamW, foreach=True, amsgrad=True),
        partial(torch.optim.AdamW, fused=True),
        partial(torch.optim.Adam, fused=True, amsgrad=True, maximize=True, weight_decay=0.1),
        partial(torch.optim.SGD, foreach=True, momentum=0.9, nesterov=True, weight_decay=0.1),
        partial(torch.optim.RMSprop, foreach=True, centered=True),
    ]
    for make in optimizers:
        parameters = [torch.randn(shape, dtype=dtype, requires_grad=True) for shape in [(5, 19), (7,)]]
        for parameter in parameters:
            parameter.grad = torch.randn_like(parameter)
        step = make(parameters, lr=0.01).step
        yield from [step, partial(torch.nn.utils.clip_grad_norm_, parameters, 1.0, foreach=True), step]
