"""The ready-made specs, which `pdelang.builtin` opens."""
