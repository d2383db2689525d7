"""The built-in flows, written in the language."""

from __future__ import annotations

import functools

from pdelang.grammar import syntax
from pdelang.grammar.parser import parse

FILE = "<built-in terms>"
# Between two samples, `s * v` takes the mean of s, and `v / s` divides by it. The first makes `tv` the exact
# gradient flow of its energy, and the second keeps the weights of `mcf` bounded.
_SOURCE = """
term laplacian(f, G) = div(grad(f, G), G)

term tv(G, eps, frame = none, coherence = none) =
    div(1 / norm(grad(u, G, frame), G, eps) * grad(u, G, frame, coherence), G)

term mcf(G, eps, frame = none, coherence = none) =
    norm(grad(u, G, frame), G, eps) * div(grad(u, G, frame, coherence) / norm(grad(u, G, frame), G, eps), G)

term perona_malik(G, k, frame = none, coherence = none) =
    div(1 / (1 + dot(grad(u, G, frame), grad(u, G, frame), G) / max(k^2, 1e-16))
        * grad(u, G, frame, coherence), G)
"""
# The arguments that must be positive, where they are constants.
POSITIVE = ("eps", "k")


@functools.cache
def definitions() -> dict[str, syntax.Definition]:
    return {item.name.text: item for item in parse(_SOURCE, FILE) if isinstance(item, syntax.Definition)}
