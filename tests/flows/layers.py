import functools

import pdelang

HEADERS = {
    "R1": "group E(1); space R1",
    "R2": "group SE(2); space R2",
    "R3": "group SE(3); space R3",
    "T2": "group T(2); space R2",
    "M2": "group SE(2); space M2(orientations = 8)",
    "E2": "group E(2); space M2(orientations = 8)",
    "M3": "group SE(3); space M3(orientations = 12)",
    "M3-42": "group SE(3); space M3(orientations = 42)",
}


def text(space, body, terms=""):
    return f"{HEADERS.get(space, space)}\n{terms}\nlayer L(channels) {{\n{body}\n}}\n".replace("; ", "\n")


@functools.cache
def _spec(space, body, terms):
    return pdelang.loads(text(space, body, terms))


def layer(space, body, channels=1, terms=""):
    return _spec(space, body, terms).L(channels).double()
