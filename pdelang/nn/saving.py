"""A pickled layer: its recipe, and what torch and the user have put in it. It names no class but `Layer`."""

from __future__ import annotations

from typing import Any, NamedTuple

from torch import nn

_TORCH_ATTRIBUTES = frozenset(vars(nn.Module()))
_REGISTRIES = ("_parameters", "_buffers", "_modules")


class Built(NamedTuple):
    """The names of the attributes and buffers that come from the recipe, and likewise for each step."""

    derived: frozenset[str]
    steps: dict[str, tuple[nn.Module, Built]]


def as_built(module: nn.Module, *more: str) -> Built:
    steps = {
        name: (child, as_built(child))
        for name, child in module.named_children()
        if type(child).__module__.startswith("pdelang.")
    }
    derived = {*vars(module), *module._non_persistent_buffers_set, *more} - _TORCH_ATTRIBUTES
    return Built(frozenset(derived), steps)


def saved_state(module: nn.Module, built: Built) -> dict[str, Any]:
    state = {name: value for name, value in module.__getstate__().items() if name not in built.derived}
    state["_buffers"] = {name: value for name, value in module._buffers.items() if name not in built.derived}
    state["_modules"] = dict(module._modules)
    for name, (child, inner) in built.steps.items():
        if module._modules.get(name) is child:
            state["_modules"][name] = saved_state(child, inner)
    # An empty tensor carries the derived buffers' dtype and device, and follows `map_location`.
    derived = [one for name, one in module._buffers.items() if name in built.derived and one is not None]
    like = max(derived, key=lambda buffer: buffer.is_floating_point(), default=None)
    return {"attributes": state, "like": None if like is None else like.new_empty(0)}


def restore_state(module: nn.Module, saved: dict[str, Any]) -> None:
    """`module` is freshly built from the recipe."""
    state, like = dict(saved["attributes"]), saved["like"]
    like = next(filter(lambda one: one is not None, [like, *state["_parameters"].values()]), None)
    if like is not None:
        dtype = like.dtype if like.is_floating_point() else None
        module._apply(lambda one: one.to(like.device, dtype if one.is_floating_point() else None), False)
    children = {}
    for name, child in state["_modules"].items():
        if isinstance(child, dict):
            restore_state(module.get_submodule(name), child)
        else:
            children[name] = child
    state["_modules"] = module._modules | children
    state["_buffers"] = module._buffers | state["_buffers"]
    state["_non_persistent_buffers_set"] = (
        state["_non_persistent_buffers_set"] | module._non_persistent_buffers_set
    )
    for name in (name for registry in _REGISTRIES for name in state[registry]):
        vars(module).pop(name, None)
    nn.Module.__setstate__(module, state)
