"""Layers in several semirings, and each semiring in plain torch."""

import functools
import math

import torch

import pdelang

DEFINITIONS = """
semiring bottleneck {
    add(a, b) = max(a, b)
    mul(a, b) = min(a, b)
    zero = -inf
    one = inf
}
semiring viterbi {
    add(p, q) = max(p, q)
    mul(p, q) = p * q
    zero = 0
    one = 1
    domain = [0, inf]
}
semiring euclid {
    add(a, b) = sqrt(a^2 + b^2)
    mul(a, b) = a * b
    zero = 0
    one = 1
    domain = [0, inf]
}
semiring doubled {
    add(a, b) = a + b
    mul(a, b) = 2 * a * b
    zero = 0
    one = 0.5
}
semiring raised {
    add(a, b) = log(exp(a) + exp(b))
    mul(a, b) = a + b + 1
    zero = -inf
    one = -1
}
semiring offset {
    add(a, b) = a + b + 1
    mul(a, b) = a + b + a * b
    zero = -1
    one = 0
}
semiring cheapest {
    add(a, b) = min(a, b)
    mul(a, b) = a * b
    zero = inf
    one = 1
    domain = [1, inf]
}
"""


def logarithmic(mu):
    return torch.add, lambda terms, axis: (mu * terms).logsumexp(axis) / mu, -math.copysign(math.inf, mu)


def positive_product(w, u):
    return w.clamp(min=0) * u.clamp(min=0)


def largest(terms, axis):
    return terms.max(axis).values


# mul, the sum along an axis, and zero.
PLAIN = {
    "linear": (torch.mul, torch.sum, 0.0),
    "doubled": (lambda w, u: 2 * w * u, torch.sum, 0.0),
    "raised": (lambda w, u: w + u + 1, torch.logsumexp, -math.inf),
    "maxplus": (torch.add, largest, -math.inf),
    "minplus": (torch.add, lambda terms, axis: terms.min(axis).values, math.inf),
    "bottleneck": (torch.minimum, largest, -math.inf),
    "viterbi": (positive_product, largest, 0.0),
    "euclid": (positive_product, lambda terms, axis: torch.linalg.vector_norm(terms, dim=axis), 0.0),
}


def plain(semiring):
    return PLAIN.get(semiring) or logarithmic(float(semiring[4:-1]))


@functools.cache
def _factory(body, space, group):
    lines = body.replace(";", "\n")
    definitions = "".join(
        f"semiring{text}" for text in DEFINITIONS.split("semiring")[1:] if text.split()[0] in body
    )
    return pdelang.loads(f"group {group}\nspace {space}\n{definitions}\nlayer Case(n) {{\n{lines}\n}}").Case


def layer_of(body, channels, space="point", group="T(2)", dtype=torch.float32):
    return _factory(body, space, group)(channels).to(dtype)


def plain_mix(semiring, u, weight, bias=None, axis=-1):
    mul, add, _ = plain(semiring)
    terms = mul(weight, u.movedim(axis, -1).unsqueeze(-2))
    if bias is not None:
        terms = torch.cat([terms, bias[:, None].expand(*terms.shape[:-1], 1)], -1)
    return add(terms, -1).movedim(-1, axis)


def with_gradients(function, tensors, grad):
    """The result and each tensor's gradient."""
    tensors = [tensor.detach().cpu().clone().requires_grad_() for tensor in tensors]
    out = function(*tensors)
    return [out.detach(), *torch.autograd.grad(out, tensors, grad.to(out.dtype))]
