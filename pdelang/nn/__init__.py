"""The torch modules that specs give."""

from pdelang.nn.layer import Layer

__all__ = ["Layer"]
