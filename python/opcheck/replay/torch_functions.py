"""The PyTorch function for each operator. It takes the operator's arguments by name."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .adapter import Declined
from .frameworks import listed, normalized_shape, softmax_axis

Function = Callable[..., Any]

aten = torch.ops.aten


def _names(text: str) -> frozenset[str]:
    """A * stands for 1, 2 and 3."""
    return frozenset(name.replace("*", rank) for name in text.split() for rank in "123")


COMPARISONS = _names("eq ne lt le gt ge")
BITWISE = _names("bitwise_and bitwise_or bitwise_xor")
LOGICAL = _names("logical_and logical_or logical_xor")

# Autocast rounds their operands to the result's dtype.
ROUNDING = _names(
    "linear matmul mm bmm addmm baddbmm outer einsum conv*d conv_transpose*d prelu "
    "scaled_dot_product_attention"
)
# Their kernels take operands of several dtypes.
PROMOTING = BITWISE | _names(
    "add sub mul div remainder fmod pow addcmul addcdiv maximum minimum clamp where cat stack"
)
# They convert their input to a `dtype` argument.
CONVERTING = _names(
    "cast softmax log_softmax sum mean prod cumsum cumprod norm arange full scaled_mm safe_softmax bernoulli "
    "softmax_backward_data log_softmax_backward_data"
)
# Their arguments say less plainly than the result what its shape is.
SHAPED = _names("reshape expand full bernoulli")

WITHOUT_GRADIENT = (COMPARISONS | BITWISE | LOGICAL) | _names(
    "isnan isinf isfinite logical_not bitwise_not int_mm scaled_mm all any argmax argmin argsort diff "
    "arange full one_hot nonzero npu_group_norm_silu npu_moe_gating_top_k_softmax npu_matmul_gradients "
    "npu_apply_adam npu_apply_adam_w safe_softmax bernoulli index index_put adam_step xlogy logit "
    "var_mean std_mean"
)

_IN_FUNCTIONAL = _names(
    "silu relu leaky_relu elu celu selu softplus mish logsigmoid hardtanh hardsigmoid hardswish glu dropout "
    "linear conv*d conv_transpose*d adaptive_avg_pool*d adaptive_max_pool*d max_pool*d avg_pool*d "
    "interpolate group_norm instance_norm normalize cross_entropy nll_loss mse_loss l1_loss smooth_l1_loss "
    "huber_loss binary_cross_entropy binary_cross_entropy_with_logits kl_div threshold embedding pad "
    "one_hot"
)
_IN_TORCH = (COMPARISONS | BITWISE | LOGICAL) | _names(
    "sigmoid tanh pow add sub mul div addcmul addcdiv lerp xlogy logit exp exp2 expm1 log log2 log10 log1p "
    "sqrt rsqrt reciprocal erf erfc sin cos tan atan neg abs sign floor ceil trunc round isnan isinf "
    "isfinite logical_not bitwise_not maximum minimum clamp masked_fill tril triu matmul addmm baddbmm "
    "cumsum cumprod argmax argmin topk sort argsort gather index_select scatter_add index_add clone "
    "transpose reshape flatten squeeze unsqueeze narrow repeat_interleave roll cat stack diff chunk unbind "
    "nonzero remainder fmod masked_scatter"
)


def _input_first(function: Function) -> Function:
    """PyTorch calls a first argument `self` in some overloads, and `tensor` in others."""
    return lambda **a: function(*([a.pop("input")] if "input" in a else []), **a)


def _of_tensors(function: Function) -> Function:
    """For a function that takes no number."""

    def call(input: Any, other: Any) -> Any:
        device = next((x.device for x in (input, other) if isinstance(x, Tensor)), None)
        dtype = torch.result_type(input, other)
        return function(
            *(x if isinstance(x, Tensor) else torch.tensor(x, dtype=dtype).to(device) for x in (input, other))
        )

    return call


def _gelu(input: Tensor, approximate: str = "none") -> Any:
    if approximate not in ("quick", "sigmoid"):
        return F.gelu(input, approximate="tanh" if approximate == "tanh" else "none")
    if input.device.type != "npu":
        raise Declined("PyTorch has no kernel for the quick GELU")
    return importlib.import_module("torch_npu").npu_fast_gelu(input)


def _where(condition: Tensor, input: Any = None, other: Any = None) -> Any:
    return torch.where(condition) if input is None else torch.where(condition.bool(), input, other)


def _softmax(function: Function) -> Function:
    return lambda input, dim=None, dtype=None: function(input, softmax_axis(dim, input.dim()), dtype=dtype)


def _trailing_norm(name: str) -> Function:
    def call(input: Tensor, **a: Any) -> Any:
        shape = normalized_shape(input, a.pop("normalized_shape", None), a.get("weight"))
        return getattr(F, name)(input, shape, **a)

    return call


def _batch_norm(input: Tensor, training: bool = False, **a: Any) -> Tensor:
    mean, variance = a.pop("running_mean", None), a.pop("running_var", None)
    return F.batch_norm(input, mean, variance, training=training or mean is None, **a)


def _reduction(function: Function) -> Function:
    def call(input: Tensor, dim: Any = None, keepdim: bool = False, **a: Any) -> Any:
        if dim is None and not keepdim and function not in (torch.amax, torch.amin, torch.logsumexp):
            return function(input, **a)
        return function(input, list(range(input.dim())) if dim is None else dim, keepdim=keepdim, **a)

    return call


def _spread(function: Function) -> Function:
    def call(input: Tensor, dim: Any = None, unbiased: bool = False, **a: Any) -> Any:
        if isinstance(dim, bool):  # var(x, True)
            dim, unbiased = None, dim
        return function(input, dim, **{"correction": int(unbiased), **a})

    return call


def _product(input: Tensor, dim: Any = None, keepdim: bool = False, **a: Any) -> Any:
    if dim is None and not keepdim:
        return torch.prod(input, **a)
    if dim is None or len(listed(dim)) != 1:
        raise Declined("PyTorch multiplies along one axis, or along all")
    return torch.prod(input, listed(dim)[0], keepdim, **a)


def _norm(input: Tensor, p: Any = 2, **a: Any) -> Any:
    return torch.linalg.vector_norm(input, 2 if p == "fro" else p, **a)


def _extreme(function: Function) -> Function:
    def call(input: Tensor, dim: Any = None, keepdim: bool = False, other: Any = None) -> Any:
        if other is not None:
            return function(input, other)
        return function(input) if dim is None else function(input, dim, keepdim)

    return call


def _attention(query: Tensor, key: Tensor, value: Tensor, enable_gqa: bool = False, **a: Any) -> Tensor:
    # The checker reads grouped heads from the shapes, and PyTorch before 2.5 lacks the argument.
    if enable_gqa or (min(query.dim(), key.dim()) > 2 and 1 < key.shape[-3] < query.shape[-3]):
        a["enable_gqa"] = True
    return F.scaled_dot_product_attention(query, key, value, **a)


def _scatter(input: Tensor, dim: int, index: Tensor, src: Any, **a: Any) -> Any:
    return torch.scatter(input, dim, index, src, **a)


def _scaled_mm(input: Tensor, mat2: Tensor, dtype: torch.dtype, **a: Any) -> Tensor:
    # The kernels take only this layout, and not every dump records it.
    return torch._scaled_mm(input.contiguous(), mat2.mT.contiguous().mT, out_dtype=dtype, **a)


def _arange(start: Any = None, end: Any = None, step: Any = 1, **a: Any) -> Tensor:
    if start is None or end is None:
        start, end = 0, start if end is None else end
    return torch.arange(start, end, step, **a)


def _full(shape: list[int], fill_value: Any, input: Any = None, **a: Any) -> Tensor:
    return torch.empty(shape, **a).fill_(fill_value)


def _bernoulli(p: Any, shape: list[int], **a: Any) -> Tensor:
    return torch.empty(shape, **a).bernoulli_(p)


def _index_put(input: Tensor, indices: list[Any], values: Any, accumulate: bool) -> Any:
    values = torch.as_tensor(values, dtype=input.dtype, device=input.device)
    return aten.index_put(input, indices, values, accumulate)


def _adam_step(step: Any, decoupled: bool, **a: Any) -> list[Tensor]:
    """The fused kernel updates lists of tensors in place."""
    lists = [
        [a.pop(name)] if name in a else [] for name in ("input", "grad", "mean", "square", "largest_square")
    ]
    steps = [torch.as_tensor(step, dtype=torch.float32, device=lists[0][0].device)]
    (aten._fused_adamw_ if decoupled else aten._fused_adam_)(*lists, steps, amsgrad=bool(lists[4]), **a)
    return [*lists[0], *lists[2], *lists[3], *lists[4], *lists[1]]


def _softmax_gradient(kernel: Function) -> Function:
    return lambda grad_output, output, dim, dtype: kernel(grad_output, output, dim, dtype)


def _elu_gradient(grad_output: Tensor, output: Tensor, alpha: float, scale: float, input_scale: float) -> Any:
    return aten.elu_backward(grad_output, alpha, scale, input_scale, True, output)


FUNCTIONS: dict[str, Function] = {
    **{name: _input_first(getattr(F, name)) for name in _IN_FUNCTIONAL},
    **{name: _input_first(getattr(torch, name)) for name in _IN_TORCH},
    **{name: _of_tensors(getattr(torch, name)) for name in LOGICAL | {"maximum", "minimum"}},
    **{name: _reduction(getattr(torch, name)) for name in _names("sum mean amax amin all any logsumexp")},
    **{name: _trailing_norm(name) for name in ("layer_norm", "rms_norm") if hasattr(F, name)},
    "gelu": _gelu,
    "prelu": lambda input, weight: F.prelu(input, weight.flatten()),
    "cast": lambda input, dtype: input.to(dtype, copy=True),
    "where": _where,
    "mm": lambda input, other: torch.mm(input, other),
    "bmm": lambda input, other: torch.bmm(input, other),
    "outer": lambda input, other: torch.outer(input, other),
    "int_mm": lambda input, other: torch._int_mm(input, other),
    "scaled_mm": _scaled_mm,
    "einsum": lambda equation, operands: torch.einsum(equation, operands),
    "softmax": _softmax(torch.softmax),
    "log_softmax": _softmax(torch.log_softmax),
    "batch_norm": _batch_norm,
    **{name: _spread(getattr(torch, name)) for name in _names("var std var_mean std_mean")},
    "prod": _product,
    "norm": _norm,
    "max": _extreme(torch.max),
    "min": _extreme(torch.min),
    "scaled_dot_product_attention": _attention,
    "scatter": _scatter,
    "permute": lambda input, dims=(): input.permute(listed(dims)),
    "expand": lambda input, shape: input.expand(shape),
    "repeat": lambda input, repeats: input.tile(listed(repeats)),
    "flip": lambda input, dims: input.flip(listed(dims)),
    "split": lambda input, split_size, dim: input.split(split_size, dim),
    "arange": _arange,
    "full": _full,
    "bernoulli": _bernoulli,
    "safe_softmax": lambda input, dim, dtype: aten._safe_softmax(input, dim, dtype),
    "index": lambda input, indices: aten.index(input, indices),
    "index_put": _index_put,
    "adam_step": _adam_step,
    "tanh_backward_data": aten.tanh_backward,
    "sigmoid_backward_data": aten.sigmoid_backward,
    "elu_backward_data": _elu_gradient,
    "prelu_backward_data": lambda grad_output, input, weight: aten._prelu_kernel_backward(
        grad_output, input, weight
    ),
    "dropout_backward_data": aten.native_dropout_backward,
    "softmax_backward_data": _softmax_gradient(aten._softmax_backward_data),
    "log_softmax_backward_data": _softmax_gradient(aten._log_softmax_backward_data),
}


def npu_functions(npu: Any) -> dict[str, Function]:
    """The fused operators that this version of the module `torch_npu` has."""

    def by_position(name: str, order: str) -> Function:
        def call(**a: Any) -> Any:
            leading = [a.pop(key, None) for key in order.split()]
            return getattr(npu, name)(*leading, **a)

        return call

    def attention(input_layout: str, **a: Any) -> Any:
        fused = by_position("npu_fusion_attention", "query key value head_num input_layout")
        if a.pop("pse_type", 1) != 1:
            raise Declined("only torch_npu's second version takes a pse_type")
        for ends, lengths in (("query_ends", "actual_seq_qlen"), ("key_ends", "actual_seq_kvlen")):
            if ends in a:
                a[lengths] = a.pop(ends).tolist()
        if softmax_layout := a.pop("softmax_layout", ""):  # Older versions lack it
            a["softmax_layout"] = softmax_layout.upper()
        return fused(input_layout=input_layout.upper(), **a)[:3]

    def rotary(rotary_mode: str, **a: Any) -> Any:
        mode = {} if rotary_mode == "half" else {"rotary_mode": rotary_mode}  # Older versions lack it
        return by_position("npu_rotary_mul", "input cos sin")(**a, **mode)

    def matmul_gradients(grad_output: Tensor, input: Tensor, other: Tensor, mask: Any) -> Any:
        wanted = [bool(item) for item in listed(mask, 2)]
        gradients = aten.matmul_backward(grad_output, input, other, wanted)
        return [gradient for gradient, keep in zip(gradients, wanted) if keep]

    orders = {
        "npu_swiglu": "input dim",
        "npu_rms_norm": "input weight eps",
        "npu_scaled_masked_softmax": "input mask scale fixed_triu_mask",
        "npu_confusion_transpose": "input perm shape transpose_first",
        "npu_group_norm_silu": "input weight bias num_groups eps",
        "npu_moe_gating_top_k_softmax": "input finished k",
        "npu_apply_adam": "beta1_power beta2_power lr beta1 beta2 eps grad use_locking use_nesterov",
        "npu_apply_adam_w": "beta1_power beta2_power lr weight_decay beta1 beta2 eps grad max_grad_norm "
        "amsgrad maximize",
    }
    functions = {name: by_position(name, order) for name, order in orders.items()}
    functions.update(npu_fusion_attention=attention, npu_rotary_mul=rotary)
    operator_of = {"npu_swiglu": "swiglu", "npu_rotary_mul": "rotary_embedding"}
    present = {operator_of.get(name, name): each for name, each in functions.items() if hasattr(npu, name)}
    return {**present, "npu_matmul_gradients": matmul_gradients}
