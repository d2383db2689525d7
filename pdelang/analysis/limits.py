"""Bounds on a spec, far above real use. They keep every check and every refusal quick."""

MAX_NAMES = 1000
MAX_NODES = 2000
MAX_EXPONENT = 64
MAX_CHANNELS = 1_000_000
MAX_ORIENTATIONS = 256
MAX_WINDOW = 63
MAX_TAPS = 16384
MAX_ROUNDS = 1000
MAX_LIFT_BASIS = 2**24
# Times and spacings lie between this and its reciprocal, so that their squares fit float32.
MAX_SCALE = 1e12
