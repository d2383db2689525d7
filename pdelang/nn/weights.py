"""Reads one layer's trained values out of a model's checkpoint, to plot them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path

import torch
from torch import Tensor

from pdelang.errors import InputError
from pdelang.nn.layer import Layer


def take_weights(layer: Layer, file: Path, prefix: str | None) -> None:
    """The channel counts become the checkpoint's, so the layer can be plotted but not called."""
    try:
        saved = dict(_tensors(torch.load(file, map_location="cpu", weights_only=True), ""))
    except OSError:
        raise
    except Exception as error:
        # torch raises many kinds of error on a file that is not a checkpoint.
        raise InputError(f"{file} is not a saved state_dict ({type(error).__name__}).") from error
    wanted = dict(layer.named_parameters())
    if not wanted:
        raise InputError(f"{layer.program.name} has no parameters, so it takes no weights.")
    first = next(iter(wanted))
    starts = (key.removesuffix(first) for key in saved if f".{key}".endswith(f".{first}"))
    places = {start.rstrip("."): start for start in starts if all(start + name in saved for name in wanted)}
    if not places:
        raise InputError(f"{file} holds no layer with the parameters {', '.join(wanted)}.")
    prefix = next(iter(places)) if prefix is None and len(places) == 1 else prefix and prefix.rstrip(".")
    if prefix not in places:
        raise InputError(f"{file} holds this layer at {', '.join(places)}. Choose one with --prefix.")
    for name, parameter in wanted.items():
        value, channel_axes = saved[places[prefix] + name], 2 if "." in name else 1
        if value.dim() != parameter.dim() or value.shape[channel_axes:] != parameter.shape[channel_axes:]:
            raise InputError(
                f"{name} is {list(value.shape)} in {file}, which does not fit {list(parameter.shape)}. "
                "Give the layer's arguments with --set."
            )
        parameter.data = value.float()


def _tensors(saved: object, path: str) -> Iterator[tuple[str, Tensor]]:
    """Training scripts often nest the state_dict beside the optimiser's."""
    if isinstance(saved, Tensor):
        yield path, saved
    elif isinstance(saved, Mapping):
        for key, value in saved.items():
            yield from _tensors(value, f"{path}.{key}" if path else str(key))
