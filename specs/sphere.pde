# Rotation equivariant layers on a HEALPix grid. A field is [batch, channels, 12 * nside^2].
group SO(3)

# A Gaussian beam of standard deviation sigma, in radians, is a duration of sigma^2 / 2.
layer Smooth(channels, nside = 32, duration = 0.001, order = ring) {
    space S2(healpix = nside, order = order)
    metric G = isotropic(1)
    time duration
    du/dt = diffusion(G)
}

layer Chebyshev(in_channels, out_channels, nside = 32, degree = 3, graph = cotan) {
    space S2(healpix = nside, laplacian = graph)
    chebyshev(out_channels, degree)
}

layer DeepSphere(in_channels, out_channels, nside = 32, graph = hkg(neighbours = 20)) {
    space S2(healpix = nside, laplacian = graph)
    chebyshev(out_channels, degree = 3)
    batchnorm()
    u = max(u, 0)
    pool(max, factor = 2)
}

# A pixel is about 1 / nside radians wide, so these parameters are near 1 at any resolution. Kernels that span
# several pixels, and a diffusion after them, keep the grid's own directions out of the result.
layer Morph(in_channels, out_channels, nside = 32, alpha = 2, size = 7, semiring = maxplus) {
    space S2(healpix = nside)
    param growth = uniform(0.4, 1.5)
    param shrinking = uniform(0.4, 1.5)
    param smoothing = uniform(0.5, 1.5)
    metric Gd = isotropic(growth * nside / 2)
    metric Ge = isotropic(shrinking * nside / 2)
    metric G = isotropic(smoothing * nside)
    window size

    du/dt = dilation(Gd, alpha, semiring) + erosion(Ge, alpha, semiring) + diffusion(G)
    mix(out_channels)
    batchnorm()
}

layer Heat(in_channels, out_channels, nside = 32) {
    space S2(healpix = nside)
    param smoothing = uniform(0.4, 1.5)
    metric G = isotropic(smoothing * nside)

    du/dt = diffusion(G)
    mix(out_channels)
    batchnorm()
    u = max(u, 0)
}

layer Pool(channels, nside = 32, reduction = max) {
    space S2(healpix = nside)
    pool(reduction)
}

layer Project(channels, nside = 32, reduction = mean) {
    space S2(healpix = nside)
    project(reduction)
}
