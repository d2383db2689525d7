"""The primitives that every layer is lowered to.

A field is a tensor `[batch, channel, (fibres...,) (z,) (y,) x]`. Nothing here depends on the batch, the
image size or the values of parameters, so none of those can cause a compilation.
"""

from pdelang.ir.fields import LARGEST_EXTENT, LARGEST_SPEED, WHOLE_SHIFT_TOLERANCE, Boundary, Layout, Space
from pdelang.ir.fixed import CakeLift, Pointwise, Pool, Project, Resample, Rescale
from pdelang.ir.flows import Explicit, Fit, Flow
from pdelang.ir.program import Parameter, Primitive, Program, Step
from pdelang.ir.stencils import Evolve, Interpolation, Radial, Semiring, Stencil, Tap
from pdelang.ir.weighted import Bank, BatchNorm, Convolve, Correlation, Lift, Mix, Product

__all__ = [
    "LARGEST_EXTENT",
    "LARGEST_SPEED",
    "WHOLE_SHIFT_TOLERANCE",
    "Bank",
    "BatchNorm",
    "Boundary",
    "CakeLift",
    "Convolve",
    "Correlation",
    "Evolve",
    "Explicit",
    "Fit",
    "Flow",
    "Interpolation",
    "Layout",
    "Lift",
    "Mix",
    "Parameter",
    "Pointwise",
    "Pool",
    "Primitive",
    "Product",
    "Program",
    "Project",
    "Radial",
    "Resample",
    "Rescale",
    "Semiring",
    "Space",
    "Stencil",
    "Step",
    "Tap",
]
