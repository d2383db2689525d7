"""Seeded single-term layers, and a slow answer for each that shares no code with the compiler."""

import dataclasses
import itertools
import math

import numpy as np
import scipy.linalg
import torch

import pdelang

BOUNDARIES = ("edge", "zero", "periodic", "reflect")
TERMS = {
    "convection": "convection(p)",
    "dilation": "dilation(p, alpha = 1.3)",
    "erosion": "erosion(p, alpha = 2)",
    "ball": "dilation(p, alpha = 1)",
    "soft": "erosion(p, alpha = 1.5, semiring = log(3))",
    "heat": "diffusion(p)",
    "poisson": "diffusion(p, nu = 0.5)",
}


def layer_of(body, space="M2(orientations = 8)", group="SE(2)", channels=2, dtype=torch.float64):
    lines = "\n".join(line.strip() for line in body.split(";"))
    return (
        pdelang.loads(f"group {group}\nspace {space}\nlayer Case(channels) {{\n{lines}\n}}")
        .Case(channels)
        .to(dtype)
    )


@dataclasses.dataclass(frozen=True)
class Case:
    term: str
    dimensions: int
    orientations: int | None
    boundary: str
    window: int = 5
    family: str = "diagonal"
    time: float = 1.0

    def __str__(self):
        space = f"M2x{self.orientations}" if self.orientations else f"R{self.dimensions}"
        return f"{self.term}-{space}-{self.boundary}-{self.window}-{self.family}"

    def layer(self, dtype=torch.float64):
        declared = "vector p = invariant" if self.term == "convection" else f"metric p = {self.family}"
        body = (
            f"{declared}; window {self.window}; boundary {self.boundary}; time {self.time}; "
            f"du/dt = {TERMS[self.term]}"
        )
        if self.orientations:
            layer = layer_of(body, f"M2(orientations = {self.orientations})", dtype=dtype)
        else:
            layer = layer_of(body, f"R{self.dimensions}", f"T({self.dimensions})", dtype=dtype)
        with torch.no_grad():
            if self.term == "convection":
                layer.p.normal_(0, 2)
            else:
                layer.p.mul_(3 / self.window if self.window > 5 else 1)
        return layer

    def shape(self, extents, batch=1):
        return (batch, 2, *([self.orientations] if self.orientations else []), *extents[-self.dimensions :])

    def answer(self, u, parameter):
        u = u.numpy() if self.orientations else u.numpy()[:, :, None]
        solve = self._convect if self.term == "convection" else self._convolve
        out = np.empty_like(u)
        for channel, fibre in np.ndindex(u.shape[1:3]):
            out[:, channel, fibre] = solve(u[:, channel], fibre, parameter[channel].detach().cpu().numpy())
        return torch.from_numpy(out if self.orientations else out[:, :, 0])

    def _pose(self, fibre, x=0, y=0):
        angle = 2 * math.pi * fibre / self.orientations
        return np.array(
            [[math.cos(angle), -math.sin(angle), x], [math.sin(angle), math.cos(angle), y], [0, 0, 1]]
        )

    def _read(self, u, fibre, offset, zero):
        """u at each point plus `offset`, which is in the order x, y, z."""
        plane = u[:, fibre % u.shape[1]]
        mode = {"zero": "constant", "periodic": "wrap"}.get(self.boundary, self.boundary)
        pad = [(0, 0), *[(abs(step), abs(step)) for step in offset[::-1]]]
        padded = np.pad(plane, pad, mode, **({"constant_values": zero} if mode == "constant" else {}))
        starts = [abs(step) + step for step in offset[::-1]]
        return padded[
            (..., *[slice(start, start + n) for start, n in zip(starts, plane.shape[1:], strict=True)])
        ]

    def _convect(self, u, fibre, c):
        if self.orientations:
            generator = np.array([[0, -c[2], c[0]], [c[2], 0, c[1]], [0, 0, 0]])
            x, y, _ = (self._pose(fibre) @ scipy.linalg.expm(-self.time * generator))[:, 2]
            target = [fibre - self.time * c[2] * self.orientations / (2 * math.pi), x, y]
        else:
            target = [0, *(-self.time * c)]
        total = 0
        for corner in itertools.product(*[(math.floor(at), math.floor(at) + 1) for at in target]):
            weight = math.prod(1 - abs(at - whole) for at, whole in zip(target, corner, strict=True))
            total = total + weight * self._read(u, corner[0], corner[1:], 0)
        return total

    def _taps(self, fibre):
        reach = self.window // 2
        turns = {turn % self.orientations for turn in range(-reach, reach + 1)} if self.orientations else {0}
        for turn, offset in itertools.product(
            turns, itertools.product(range(-reach, reach + 1), repeat=self.dimensions)
        ):
            if math.hypot(*offset) > self.window / 2:
                continue
            if not self.orientations:
                yield 0, offset, np.array(offset, float)
                continue
            relative = np.linalg.inv(self._pose(fibre)) @ self._pose(fibre + turn, *offset)
            angle = math.atan2(relative[1, 0], relative[0, 0])
            # The exponential's translation is linear in the generator's.
            linear = scipy.linalg.expm(np.array([[0, -angle, 1, 0], [angle, 0, 0, 1], [0] * 4, [0] * 4]))[
                :2, 2:
            ]
            yield fibre + turn, offset, np.array([*np.linalg.solve(linear, relative[:2, 2]), angle])

    def _convolve(self, u, fibre, w):
        taps, t = list(self._taps(fibre)), self.time
        rho = np.array([np.linalg.norm(w @ v if w.ndim == 2 else w * v) for _, _, v in taps])
        rho = rho.reshape(-1, *[1] * (u.ndim - 1))

        def reads(sign, zero):
            return np.stack([self._read(sign * u, source, offset, zero) for source, offset, _ in taps])

        if self.term in ("heat", "poisson"):
            n = 3 if self.orientations else self.dimensions
            kernel = np.exp(-(rho**2) / (4 * t)) if self.term == "heat" else (t**2 + rho**2) ** (-(n + 1) / 2)
            return (kernel * reads(1, 0)).sum(0) / kernel.sum()
        if self.term == "ball":
            return np.where(rho <= t, reads(1, -np.inf), -np.inf).max(0)
        sign, alpha = {"dilation": (1, 1.3), "erosion": (-1, 2), "soft": (-1, 1.5)}[self.term]
        beta = alpha / (alpha - 1)
        cost = t / beta * (rho / t) ** beta
        if self.term == "soft":
            return -np.log(np.exp(3 * (reads(-1, -np.inf) - cost)).sum(0) / np.exp(-3 * cost).sum()) / 3
        return sign * (reads(sign, -np.inf) - cost).max(0)


def _cases():
    # Every term meets every boundary, and every space. The remainder rotates.
    spaces = [(2, 8), (2, None), (3, None), (1, None), (2, 5), (2, 12)]
    for row, term in enumerate(TERMS):
        for column, (dimensions, orientations) in enumerate(spaces):
            window = (5, 3, 7)[(row + column) % 3] if dimensions < 3 else (5, 3)[row % 2]
            family = ("diagonal", "full", "isotropic", "diagonal")[(row + 3 * column) % 4]
            time = (1.0, 0.5, 2.0)[(row + 2 * column) % 3]
            yield Case(term, dimensions, orientations, BOUNDARIES[(row + column) % 4], window, family, time)
    # Two bytes per winner, windows that go row by row, taps that no tile holds, and the opposite orientation.
    yield Case("dilation", 2, 8, "edge", 9)
    yield Case("erosion", 2, None, "reflect", 13)
    yield Case("erosion", 2, None, "zero", 31)
    yield Case("soft", 2, None, "edge", 17)
    yield Case("heat", 2, None, "periodic", 17, time=2.0)
    yield Case("dilation", 2, 4, "edge", 5, "isotropic")
    yield Case("dilation", 2, 1, "edge", 5)
    yield Case("convection", 2, 2, "edge")


CASES = list(_cases())
