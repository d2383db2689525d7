"""Groups, the spaces that they act on, and the grids that sample those."""
