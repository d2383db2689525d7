# Layers for images whose objects come in different sizes.
group ST(2)
space principal(scales = 4, ratio = sqrt(2))

layer Lift(in_channels, out_channels, size = 5) {
    lift(out_channels, size)
    batchnorm()
}

# The window is measured at the finest scale, and grows with the others.
layer CDE(in_channels, out_channels, alpha = 1.3, size = 3) {
    vector c = invariant
    metric Gd = diagonal
    metric Ge = diagonal
    window size

    du/dt = convection(c) + dilation(Gd, alpha) + erosion(Ge, alpha)
    mix(out_channels)
    batchnorm()
}

layer Project(channels) {
    project(max)
}
