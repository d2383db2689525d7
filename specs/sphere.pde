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

# A pixel is about 1 / nside radians wide, so these weights are per pixel, and train as in the plane.
layer Morph(in_channels, out_channels, nside = 32, alpha = 1.3, size = 5) {
    space S2(healpix = nside)
    param smoothing = uniform(0.8, 3)
    param growth = uniform(0.4, 1.5)
    param shrinking = uniform(0.4, 1.5)
    metric G = isotropic(smoothing * nside)
    metric Gd = isotropic(growth * nside)
    metric Ge = isotropic(shrinking * nside)
    window size

    du/dt = diffusion(G) + dilation(Gd, alpha) + erosion(Ge, alpha)
    mix(out_channels)
    batchnorm()
}

layer Pool(channels, nside = 32, reduction = max) {
    space S2(healpix = nside)
    pool(reduction)
}

layer Project(channels, nside = 32, reduction = mean) {
    space S2(healpix = nside)
    project(reduction)
}
