# Layers for images that stay on the plane.
space R2

# Translations alone allow any drift, and metrics stretched in any direction.
layer CDE(in_channels, out_channels, alpha = 1.3, size = 5) {
    group T(2)
    vector c = invariant
    metric Gd = full
    metric Ge = full
    window size

    du/dt = convection(c) + dilation(Gd, alpha) + erosion(Ge, alpha)
    mix(out_channels)
    batchnorm()
}

# Rotations leave one weight per metric, and no drift.
group SE(2)

layer Isotropic(in_channels, out_channels, alpha = 1.3, size = 5) {
    metric Gs = isotropic
    metric Gd = isotropic
    metric Ge = isotropic
    window size

    du/dt = diffusion(Gs) + dilation(Gd, alpha) + erosion(Ge, alpha)
    mix(out_channels)
    batchnorm()
}

# Adds back a trained share of the detail that diffusion removes.
layer Sharpen(channels, size = 7) {
    param amount = 0.5
    metric G = isotropic
    window size

    u = u + amount*(u - diffusion(G))
}
