"""From a syntax tree to checked layers: names, values, settings, steps and the equivariance proof."""
