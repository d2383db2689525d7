# Layers for volumes. `voxel` is the spacing along depth, height and width.
space R3

layer Lift(in_channels, out_channels, size = 5, voxel = [1, 1, 1]) {
    group SE(3)
    spacing voxel

    lift(out_channels, size)
    batchnorm()
}

layer Isotropic(in_channels, out_channels, alpha = 1.3, size = 5, voxel = [1, 1, 1]) {
    group SE(3)
    spacing voxel
    metric Gd = isotropic
    metric Ge = isotropic
    window size

    du/dt = dilation(Gd, alpha) + erosion(Ge, alpha)
    mix(out_channels)
    batchnorm()
}

# Equivariant under translations only, which allows a drift and a weight per axis.
layer CDE(in_channels, out_channels, alpha = 1.3, size = 5, voxel = [1, 1, 1]) {
    group T(3)
    spacing voxel
    vector c = invariant
    metric Gd = diagonal
    metric Ge = diagonal
    window size

    du/dt = convection(c) + dilation(Gd, alpha) + erosion(Ge, alpha)
    mix(out_channels)
    batchnorm()
}
