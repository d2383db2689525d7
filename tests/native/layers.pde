# Every primitive and every space, in layers that are quick to compile.
group SE(2)
window 3

layer Orientations(n) {
    space M2(orientations = 4)
    vector c = invariant
    metric G = diagonal
    lift(3, 3)
    du/dt = convection(c) + dilation(G)
    mix(2)
    batchnorm()
    project(max)
}

layer Toolkit(n) {
    space M2(orientations = 4)
    cake_lift()
    convolve(3, 3, bias = true)
    pool(max)
    resample(factor = 1.7)
}

layer Line(n) {
    group T(1)
    space R1
    boundary periodic
    param amount = 0.5
    metric G = isotropic
    let v = erosion(G, semiring = log(3))
    u = u + amount*tanh(v)
}

layer Directions(n) {
    group SE(3)
    space M3(orientations = 12)
    boundary zero
    vector c = invariant
    du/dt = convection(c)
    project(mean)
}

layer Scales(n) {
    group SIM(2)
    space principal(scales = 2, ratio = 1.2, orientations = 4)
    metric G = diagonal
    window [1, 3]
    du/dt = diffusion(G)
    batchnorm()
}

layer Sphere(n) {
    group SO(3)
    space S2(healpix = 2)
    metric G = isotropic(2)
    param w = 1
    chebyshev(3, degree = 2)
    du/dt = diffusion(G) + dilation(isotropic(w))
    pool(max)
}

layer Flow(n) {
    space R2
    param eps = 0.5
    time 0.1
    steps 2
    du/dt = tv(isotropic(1), eps)
}

semiring widest {
    add(a, b) = max(a, b)
    mul(a, b) = min(a, b)
    zero = -inf
    one = inf
}

layer Point(n) {
    space point
    mix(3, bias = true, semiring = log(2))
}

layer Widest(n) {
    space R2
    group T(2)
    convolve(3, semiring = widest)
}
