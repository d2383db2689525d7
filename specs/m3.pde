# Layers on positions and directions in a volume: for vessels, fibres and other tubes.
group SE(3)
space M3(orientations = 42)

layer Lift(in_channels, out_channels, size = 5, orientations = 42, spacing = 1) {
    space M3(orientations)
    spacing spacing
    lift(out_channels, size)
    batchnorm()
}

# Moves and smooths each channel along its direction, then thins it.
layer Enhance(channels, size = 3, orientations = 42, spacing = 1) {
    space M3(orientations)
    spacing spacing
    vector c = invariant
    metric Gd = diagonal
    metric Ge = diagonal
    window size

    du/dt = convection(c) + diffusion(Gd) + erosion(Ge)
}

layer CDE(in_channels, out_channels, alpha = 1.3, size = 3, orientations = 42, spacing = 1) {
    space M3(orientations)
    spacing spacing
    vector c = invariant
    metric Gd = diagonal
    metric Ge = diagonal
    window size

    du/dt = convection(c) + dilation(Gd, alpha) + erosion(Ge, alpha)
    mix(out_channels)
    batchnorm()
}

layer Project(channels, orientations = 42, spacing = 1) {
    space M3(orientations)
    spacing spacing
    project(max)
}
