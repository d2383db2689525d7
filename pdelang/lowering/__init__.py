"""From checked layers to the IR."""
