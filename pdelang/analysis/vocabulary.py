"""The words of the language, and the refusal of one that is unknown or out of place."""

from __future__ import annotations

from collections.abc import Collection

from pdelang.errors import SpecError
from pdelang.geometry.groups import FAMILIES
from pdelang.grammar import syntax
from pdelang.grammar.spelling import listing, suggestion

TERMS = ("convection", "diffusion", "dilation", "erosion")
FLOWS = ("tv", "mcf", "perona_malik", "laplacian")
OPERATORS = ("grad", "div", "dot", "norm")
STEPS = ("lift", "cake_lift", "convolve", "mix", "batchnorm", "pool", "resample", "project", "chebyshev")
POINT_STEPS = ("mix", "batchnorm")
BOUNDARIES = ("edge", "zero", "periodic", "reflect")
REDUCTIONS = ("max", "min", "sum", "mean")
GROUPS = (*FAMILIES, "affine")
SPACES = ("R1", "R2", "R3", "M2", "M3", "principal", "S2", "point")
ORDERS = ("nested", "ring")
LAPLACIANS = ("cotan", "lumped", "fem", "hkg")
METRIC_FAMILIES = ("isotropic", "diagonal", "full")
SEMIRINGS = ("linear", "maxplus", "minplus", "log")
TRUTHS = ("true", "false")

RESERVED = ("u", "pi", "inf", "none", *TRUTHS)

# A declaration becomes an attribute of the layer. Checking a spec never imports torch, hence the copy.
MODULE_ATTRIBUTES = frozenset({
    "program", "source", "reset_parameters", "plot", "space",
    "T_destination", "add_module", "apply", "bfloat16", "buffers", "call_super_init", "children", "compile",
    "cpu", "cuda", "double", "dump_patches", "eval", "extra_repr", "float", "forward", "get_buffer",
    "get_extra_state", "get_parameter", "get_submodule", "half", "ipu", "load_state_dict", "modules", "mtia",
    "named_buffers", "named_children", "named_modules", "named_parameters", "parameters",
    "register_backward_hook", "register_buffer", "register_forward_hook", "register_forward_pre_hook",
    "register_full_backward_hook", "register_full_backward_pre_hook", "register_load_state_dict_post_hook",
    "register_load_state_dict_pre_hook", "register_module", "register_parameter",
    "register_state_dict_post_hook", "register_state_dict_pre_hook", "requires_grad_", "set_extra_state",
    "set_submodule", "share_memory", "state_dict", "to", "to_empty", "train", "training", "type", "xpu",
    "zero_grad",
})  # fmt: skip


def unknown_word(
    kind: str, word: str, place: syntax.Node, known: Collection[str], unsupported: Collection[str] = ()
) -> SpecError:
    options = f"supported here: {listing(known)}"
    if word in unsupported:
        return SpecError(f"the {kind} `{word}` is not supported here", place.span, (options,))
    return SpecError(f"unknown {kind} `{word}`", place.span, (*suggestion(word, known), options))


def head(node: syntax.Expression) -> str:
    """The word that a name or a call starts with, or else the node's text."""
    return node.function.text if isinstance(node, syntax.Call) else node.text
