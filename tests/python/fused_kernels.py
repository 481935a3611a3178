"""References of fused kernels, each with mistakes that `bug` selects.

They have errors that are not independent, long recurrences, and choices that go either way.
"""

import torch
import torch.nn.functional as F


def wide(x):
    """`x.float()`, but a float64 run stays one."""
    return x if x.dtype == torch.float64 else x.float()


def routed_experts(draw):
    def formula(x, router, up, down, bug=None):
        weights, chosen = wide(x @ router).softmax(-1).topk(2, -1)
        weights = weights if bug == "not-renormalised" else weights / weights.sum(-1, keepdim=True)
        chosen = chosen.flip(-1) if bug == "weights-crossed" else chosen
        outputs = torch.einsum("teh,ehd->ted", F.silu(torch.einsum("td,edh->teh", x, up)), down)
        picked = outputs.gather(1, chosen[..., None].expand(-1, -1, x.shape[-1]))
        return (picked * weights[..., None].to(x.dtype)).sum(1)

    inputs = draw(200, 32), draw(32, 8) / 6, draw(8, 32, 24) / 6, draw(8, 24, 32) / 5
    return inputs, formula, ["not-renormalised", "weights-crossed"]


def int8_quantiser(draw):
    def formula(x, weight, bug=None):
        h = wide(x) * torch.rsqrt(wide(x).square().mean(-1, keepdim=True) + 1e-6) * weight
        scale = h.abs().amax(-1, keepdim=True) / (128 if bug == "scale-of-128" else 127)
        codes = (h / scale).trunc() if bug == "truncated" else (h / scale).round()
        return codes.clamp(-127, 127).to(torch.int8), scale

    return (draw(96, 512), 1 + draw(512) / 10), formula, ["scale-of-128", "truncated"]


def fp8_linear(draw):
    def formula(x, weight, bug=None):
        h = F.silu(wide(x))
        scale = (h.abs().max() if bug == "one-scale" else h.abs().amax(-1, keepdim=True)) / 448
        codes = (h / scale).clamp(-448, 448).to(torch.float8_e5m2 if bug == "e5m2" else torch.float8_e4m3fn)
        return ((codes.to(h.dtype) @ wide(weight)) * scale).to(x.dtype)

    return (draw(48, 192), draw(192, 40) / 14), formula, ["one-scale", "e5m2"]


def delta_rule(draw):
    def formula(q, k, v, beta, bug=None):
        state, outputs = q.new_zeros(16, 16), []
        k = F.normalize(k, dim=-1)
        for t in range(32):
            old = 0 if bug == "nothing-erased" else k[t] @ state
            new = state + torch.outer(k[t], (v[t] - old) * beta[t].sigmoid())
            outputs.append(q[t] @ (state if bug == "read-before-write" else new))
            state = new
        return torch.stack(outputs)

    return (
        (draw(32, 16), draw(32, 16), draw(32, 16), draw(32)),
        formula,
        ["nothing-erased", "read-before-write"],
    )


def slow_average(draw):
    """In 16 bits, most updates are lost in the same direction."""

    def formula(start, x, bug=None):
        state = start
        for t in range(63 if bug == "last-step-lost" else 64):
            state = state + (x[t] - state) * (1 / 128 if bug == "rate-of-128" else 1 / 1024)
        return state

    return (4 + draw(64) / 4, 5 + draw(64, 64) / 8), formula, ["rate-of-128", "last-step-lost"]


def newton_schulz(draw):
    """Each round uses its value three times."""

    def formula(g, bug=None):
        x = g / (g.norm() + 1e-7)
        for _ in range(2 if bug == "two-rounds" else 3):
            a = x @ x.T
            x = 3.4445 * x + (-4.775 * a + (2 if bug == "rounded-constant" else 2.0315) * a @ a) @ x
        return x

    return (draw(24, 64),), formula, ["two-rounds", "rounded-constant"]


def repeated_tokens(draw):
    """Equal rows round alike, and a shared statistic scales all the terms of a sum."""

    def formula(x, weight, head, bug=None):
        h = x * torch.rsqrt(x.square().mean(-1, keepdim=True) + (1e-1 if bug == "eps" else 1e-6)) * weight
        y = wide(F.softplus(h)) @ wide(head)
        return (y[:-16] if bug == "tail-lost" else y).sum(0)

    tokens = draw(3, 128)[torch.arange(512) // 250]
    return (tokens, 1 + draw(128) / 10, draw(128, 64).abs()), formula, ["eps", "tail-lost"]


def convolution_block(draw):
    def formula(x, first, second, mean, var, bug=None):
        h = F.batch_norm(F.conv2d(x, first, padding=1), mean, var, eps=1e-1 if bug == "eps" else 1e-5).relu()
        h = F.avg_pool2d(h, 2) if bug == "average-pool" else F.max_pool2d(h, 2)
        return F.conv2d(
            F.pad(h, (1, 1, 1, 1), "reflect" if bug == "reflected" else "constant"), second, groups=2
        )

    inputs = draw(2, 4, 12, 12), draw(8, 4, 3, 3) / 6, draw(6, 4, 3, 3) / 6, draw(8) / 4, 0.5 + draw(8).abs()
    return inputs, formula, ["eps", "average-pool", "reflected"]


def loss_gradient(draw):
    def formula(x, head, target, bug=None):
        logits = wide(x @ head)
        valid = (target != 0)[:, None]
        slopes = logits.softmax(-1) - F.one_hot(target, 50) * (0.9 if bug == "smoothed" else 1)
        slopes = torch.where(valid, slopes / (len(x) if bug == "ignored-counted" else valid.sum()), 0).to(
            x.dtype
        )
        return slopes @ head.T, x.T @ slopes

    target = draw(64, 50).argmax(-1) * (torch.arange(64) % 5 != 0)
    return (draw(64, 48), draw(48, 50) / 3, target), formula, ["smoothed", "ignored-counted"]


def gated_threshold(draw):
    def formula(x, weight, threshold, bug=None):
        h = x @ weight
        return torch.where(
            (h.abs() if bug == "magnitude" else h) > threshold, h, 0.0 if bug != "leaks" else h / 8
        )

    return (draw(128, 64), draw(64, 96) / 8, 0.5 + draw(96) / 10), formula, ["magnitude", "leaks"]


def adam(draw):
    def formula(p, g, m, v, bug=None):
        m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
        root = (
            (v / (1 - 0.999**10) + 1e-4).sqrt()
            if bug == "eps-under-root"
            else (v / (1 - 0.999**10)).sqrt() + 1e-4
        )
        return p * (1 - 1e-3) - 1e-2 * m / (1 if bug == "no-correction" else 1 - 0.9**10) / root, m, v

    inputs = draw(2048) / 50, draw(2048) / 20, draw(2048) / 40, (draw(2048) / 100).square() + 1e-4
    return inputs, formula, ["eps-under-root", "no-correction"]


def decoder(draw, layers=3):
    def formula(x, qkv, out, up, down, bug=None):
        for i in range(layers):
            q, k, v = (F.rms_norm(x, (32,), eps=1e-6) @ qkv[i]).view(1, 24, 3, 2, 16).permute(2, 0, 3, 1, 4)
            is_causal = bug != "last-layer-sees-ahead" or i < layers - 1
            x = (
                x
                + F.scaled_dot_product_attention(q, k, v, is_causal=is_causal).transpose(1, 2).reshape(24, 32)
                @ out[i]
            )
            activation = F.gelu if bug == "gelu-in-first-layer" and i == 0 else F.silu
            x = x + activation(F.rms_norm(x, (32,), eps=1e-6) @ up[i]) @ down[i]
        return x

    weights = [draw(layers, *shape) / shape[0] ** 0.5 for shape in [(32, 96), (32, 32), (32, 64), (64, 32)]]
    return (draw(24, 32), *weights), formula, ["last-layer-sees-ahead", "gelu-in-first-layer"]


FAMILIES = [
    routed_experts,
    int8_quantiser,
    fp8_linear,
    delta_rule,
    slow_average,
    newton_schulz,
    repeated_tokens,
    convolution_block,
    loss_gradient,
    gated_threshold,
    adam,
    decoder,
]


def cases(family, dtype, seed):
    """The reference, its inputs, its sound outputs, and the faulty ones that are four times worse."""
    generator = torch.Generator().manual_seed(seed)
    inputs, formula, bugs = family(lambda *shape: torch.randn(*shape, generator=generator))
    inputs = [x.to(dtype) if x.is_floating_point() else x for x in inputs]

    def run_in(wider, **bug):
        results = formula(*(x.to(wider) if x.is_floating_point() else x for x in inputs), **bug)
        return results if isinstance(results, tuple) else (results,)

    exact, eager = run_in(torch.float64), run_in(dtype)

    def stored(outputs):
        return [output.to(like.dtype) for output, like in zip(outputs, eager)]

    def error(outputs):
        return max((o.double() - e).norm() / e.double().norm() for o, e in zip(outputs, exact))

    sound = {"eager": eager, "fp32-inside": stored(run_in(torch.float32)), "correctly-rounded": stored(exact)}
    faulty = {bug: stored(run_in(torch.float32, bug=bug)) for bug in bugs}
    limit = 4 * max(error(outputs) for outputs in sound.values())
    return formula, inputs, sound, {bug: outputs for bug, outputs in faulty.items() if error(outputs) > limit}
