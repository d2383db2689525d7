"""Each new space as plain matrices, and a slow answer for each term that shares no code with the compiler."""

import dataclasses
import functools
import itertools
import math

import numpy as np
import torch
from scipy.linalg import expm, logm
from scipy.spatial.transform import Rotation

from tests.layers.cases import layer_of

TURN, SCALE, SHEAR, SQUEEZE = [[0, -1], [1, 0]], [[1, 0], [0, 1]], [[0, 1], [0, 0]], [[1, 0], [0, -0.5]]


def homogeneous(linear, shift, corner=1):
    return np.block([[np.asarray(linear), np.reshape(shift, (-1, 1))], [np.zeros(len(shift)), corner]])


def read(volume, offset):
    """The volume at each point plus `offset`, which is in the order x, y, z, with clamped indices."""
    for axis, step in enumerate(offset, 1):
        volume = volume.take(np.arange(volume.shape[-axis]) + step, axis=-axis, mode="clip")
    return volume


class Model:
    """`taps(fibre, window)` gives each tap's fibre, offset, logarithm and measure."""

    def layer(self, body, channels=2, dtype=torch.float64):
        body = f"spacing {list(self.spacing[::-1])}; {body}"
        return layer_of(body, self.space, self.group, channels, dtype)

    def field(self, extents=(3, 5, 6), dtype=torch.float64):
        return torch.randn(1, 2, *self.shape, *extents[-len(self.spacing) :], dtype=dtype)

    def solve(self, u, term, parameter, **options):
        """Apply `convection` or `kernel` to each channel and fibre."""
        flat = u.flatten(2, 1 + len(self.shape)).numpy()
        out = np.empty_like(flat)
        for channel, fibre in np.ndindex(flat.shape[1:3]):
            values = parameter[channel].detach().numpy()
            out[:, channel, fibre] = getattr(self, term)(flat[:, channel], fibre, values, **options)
        return torch.from_numpy(out).reshape(u.shape)

    def convection(self, u, fibre, c):
        target, total = self.upstream(fibre, c), 0
        for corner in itertools.product(*[(math.floor(at), math.floor(at) + 1) for at in target]):
            weight = math.prod(1 - abs(at - whole) for at, whole in zip(target, corner, strict=True))
            source = self.fibre_at(corner[len(self.spacing) :])
            total = total + weight * read(u[:, source], corner[: len(self.spacing)])
        return total

    def kernel(self, u, fibre, w, window, heat=False, sign=1, mu=None):
        """Diffusion, or with α = 2 a dilation or an erosion, at t = 1."""
        sources, offsets, logarithms, measures = zip(*self.taps(fibre, window), strict=True)
        squared = np.array([self.squared_length(w, v) for v in logarithms])
        reads = np.stack([read(u[:, g], at) for g, at in zip(sources, offsets, strict=True)], axis=-1)
        if heat:
            weights = np.exp(-squared / 4) * measures
            return reads @ weights / weights.sum()
        gains = sign * reads - squared / 2
        if mu:
            return sign * np.log(np.exp(mu * gains).sum(-1) / np.exp(-mu * squared / 2).sum()) / mu
        return sign * gains.max(-1)

    def offsets(self, linear, window):
        """Those within the window in the frame `linear`, with their components in it."""
        reach = int(window / 2 * np.linalg.norm(linear, 2) / min(self.spacing)) + 1
        for offset in itertools.product(range(-reach, reach + 1), repeat=len(linear)):
            x = np.linalg.solve(linear, np.multiply(offset, self.spacing))
            if np.linalg.norm(x) <= window / 2 + 1e-9:
                yield offset, x


@dataclasses.dataclass(frozen=True, eq=False)
class Principal(Model):
    """An axis is its generator, its length, its step, its identity sample and whether it wraps."""

    group: str
    space: str
    axes: tuple
    spacing: tuple = (1, 1)

    @property
    def shape(self):
        return tuple(axis[1] for axis in self.axes)

    def algebra(self, amounts):
        return sum(amount * np.array(axis[0], float) for amount, axis in zip(amounts, self.axes, strict=True))

    def linear(self, index):
        return expm(self.algebra([(k - axis[3]) * axis[2] for k, axis in zip(index, self.axes, strict=True)]))

    def fibre_at(self, index):
        return np.ravel_multi_index(index, self.shape, ["wrap" if axis[4] else "clip" for axis in self.axes])

    def upstream(self, fibre, c):
        index = np.unravel_index(fibre, self.shape)
        end = homogeneous(self.linear(index), [0, 0]) @ expm(-homogeneous(self.algebra(c[2:]), c[:2], 0))
        return [*(end[:2, 2] / self.spacing), *(index - c[2:] / [axis[2] for axis in self.axes])]

    def squared_length(self, w, v):
        return np.sum((w @ v if w.ndim == 2 else w * v) ** 2)

    @functools.cache  # noqa: B019
    def shift(self, shift):
        """The linear part's logarithm in the generators, the map from v to x, and the Haar measure."""
        relative = self.linear([k + axis[3] for k, axis in zip(shift, self.axes, strict=True)])
        logarithm = logm(relative)
        basis = np.array([np.ravel(axis[0]) for axis in self.axes], float).T
        spread = expm(np.block([[logarithm, np.eye(2)], [np.zeros((2, 4))]]))[:2, 2:]
        return np.linalg.lstsq(basis, logarithm.ravel())[0], spread, 1 / np.linalg.det(relative)

    def taps(self, fibre, window):
        index = np.unravel_index(fibre, self.shape)
        offsets = list(self.offsets(self.linear(index), window))
        for shift in itertools.product(range(-(window // 2), window // 2 + 1), repeat=len(self.axes)):
            amounts, spread, measure = self.shift(shift)
            source = self.fibre_at(np.add(index, shift))
            for offset, x in offsets:
                yield source, offset, np.array([*np.linalg.solve(spread, x), *amounts]), measure


@dataclasses.dataclass(frozen=True, eq=False)
class Directions(Model):
    """The icosahedron and, for 42 directions, its edges' midpoints. Windows reach one edge."""

    count: int
    spacing: tuple = (1, 1, 1)
    group: str = "SE(3)"

    @property
    def space(self):
        return f"M3(orientations = {self.count})"

    @property
    def shape(self):
        return (self.count,)

    @functools.cached_property
    def points(self):
        return self.layer("project(max)").program.space.points

    @functools.cached_property
    def areas(self):
        """A corner's cell is a regular pentagon, and the 30 midpoints share the rest of the sphere."""
        if self.count == 12:
            return np.ones(12)
        inradius = math.atan(2) / 4
        corner = 10 * (math.pi / 5 + math.acos(math.cos(inradius) * math.sin(math.pi / 5)) - math.pi / 2)
        return np.repeat([corner, (4 * math.pi - 12 * corner) / 30], [12, 30]) * 42 / (4 * math.pi)

    def fibre_at(self, index):
        return index[0] % self.count

    def upstream(self, fibre, c):
        return [*(-c[0] * self.points[fibre] / self.spacing), fibre]

    def squared_length(self, w, v):
        lateral, angular = complex(v[0], v[1]), complex(v[3], v[4])
        coupling = complex(w[4], -w[3]) if len(w) == 5 else 0
        return (w[0] * v[2]) ** 2 + abs(w[1] * lateral + coupling * angular) ** 2 + abs(w[2] * angular) ** 2

    def taps(self, fibre, window):
        assert window == 3
        # Any frame along the direction will do, so take one that the compiler does not.
        frame = Rotation.align_vectors(self.points[fibre], [0, 0, 1])[0] * Rotation.from_euler("z", fibre)
        offsets = list(self.offsets(frame.as_matrix(), window))
        for source, n in enumerate(frame.inv().apply(self.points)):
            beta = math.atan2(math.hypot(n[0], n[1]), n[2])
            if beta > {12: 1.2, 42: 0.7}[self.count]:
                continue
            omega = np.array([-n[1], n[0], 0]) / np.sinc(beta / math.pi)
            bend = (1 - beta / 2 / math.tan(beta / 2)) / beta**2 if beta > 1e-6 else 1 / 12
            cross = np.cross(np.eye(3), omega)
            for offset, x in offsets:
                v = x - cross @ x / 2 + bend * cross @ cross @ x
                yield source, offset, np.array([*v, *omega[:2]]), self.areas[source]


def affine(*axes, spacing=(1, 1)):
    """An axis is its generator, its length and its step, and none of them wraps."""
    generators, samples, steps = map(list, zip(*axes, strict=True))
    return Principal(
        f"affine(generators = {generators})",
        f"principal(samples = {samples}, step = {steps})",
        tuple((matrix, length, step, length // 2, False) for matrix, length, step in axes),
        spacing,
    )


MODELS = {
    "M3": Directions(12, (1, 0.8, 1.25)),
    "ST": Principal(
        "ST(2)", "principal(scales = 3, ratio = sqrt(2))", ((SCALE, 3, math.log(2) / 2, 0, False),)
    ),
    "SIM": Principal(
        "SIM(2)",
        "principal(scales = 2, ratio = 1.5, orientations = 4)",
        ((SCALE, 2, math.log(1.5), 0, False), (TURN, 4, math.pi / 2, 0, True)),
    ),
    "shear": affine((SHEAR, 5, 0.5), spacing=(1, 1.25)),
    "squeeze": affine((SQUEEZE, 3, 0.4)),
    "spiral": affine(([[0.3, -2], [0.5, 0.3]], 4, 0.6)),
    "shear and scale": affine((SHEAR, 2, 0.5), ([[1, 0.5], [0, 1]], 3, 0.3)),
}
# Generated kernels are compiled for these.
COMPILED = ("M3", "ST", "SIM", "shear")
EVERY_KIND = (
    "vector c = invariant; metric G = full; metric H = diagonal; window 3; "
    "du/dt = convection(c) + diffusion(G, nu = 0.7) + erosion(H, 2)"
)
