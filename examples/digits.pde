# The layers of the two equivariant digit classifiers. Each inner layer ends at `extent` x `extent` pixels.
group SE(2)
space M2(orientations = 8)

layer Lift(in_channels, out_channels) {
    lift(out_channels, size = 5)
    batchnorm()
    u = max(u, 0)
}

layer CDE(in_channels, out_channels, extent = 14) {
    vector c = invariant
    metric Gd = diagonal
    metric Ge = diagonal
    window 5

    du/dt = convection(c) + dilation(Gd) + erosion(Ge)
    mix(out_channels)
    batchnorm()
    resample(size = [extent, extent])
}

layer Convolve(in_channels, out_channels, extent = 14) {
    convolve(size = 5, out_channels = out_channels)
    batchnorm()
    u = max(u, 0)
    resample(size = [extent, extent])
}

layer Project(channels) {
    project(max)
}
