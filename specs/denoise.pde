# Nonlinear flows that remove noise and keep edges, lines and their crossings.
# `lateral` slows a flow across a line, where `inf` forbids it, and `stiffness` slows it between orientations.
group SE(2)

# Image in, image out.
layer TotalVariation(channels, duration = 0.024, eps = 0.001, orientations = 16, lateral = 1, stiffness = 20,
                     frame = none, coherence = none) {
    space M2(orientations)
    time duration

    cake_lift()
    du/dt = tv(diagonal(1, lateral, stiffness), eps, frame, coherence)
    project(sum)
}

layer MeanCurvature(channels, duration = 2, eps = 0.001, orientations = 16, lateral = 1, stiffness = 20,
                    frame = none, coherence = none) {
    space M2(orientations)
    time duration

    cake_lift()
    du/dt = mcf(diagonal(1, lateral, stiffness), eps, frame, coherence)
    project(sum)
}

# The two halves of TotalVariation, for watching a flow as it goes. The image is the sum over orientations.
layer Score(channels, orientations = 16) {
    space M2(orientations)
    cake_lift()
}

layer Advance(channels, duration = 0.002, eps = 0.001, orientations = 16, lateral = 1, stiffness = 20,
              frame = none, coherence = none) {
    space M2(orientations)
    time duration
    du/dt = tv(diagonal(1, lateral, stiffness), eps, frame, coherence)
}

# The diffusivity (1 + ‖∇u‖² / k²)^-p gives total variation at p = 1/2, and Perona–Malik at p = 1.
term power_flow(G, k, p) = div(exp(-p * log(1 + dot(grad(u, G), grad(u, G), G) / k^2)) * grad(u, G), G)

# Starts as total variation, for noise of deviation 0.2. Each parameter is the logarithm of a factor.
layer TrainedFlow(channels, orientations = 16, rounds = 100) {
    space M2(orientations)
    param main = 0
    param lateral = 0
    param angular = 0
    param contrast = 0
    param power = 0
    metric G = diagonal(exp(main), exp(lateral), 20 * exp(angular))
    time 12
    steps rounds

    cake_lift()
    du/dt = power_flow(G, 0.002 * exp(contrast), exp(power) / 2)
    project(sum)
}

layer PeronaMalik(channels, duration = 2, k = 0.1) {
    space R2
    time duration

    du/dt = perona_malik(isotropic(1), k)
}

# Diffuses where the gradient is below `contrast`. Elsewhere it erodes valleys and dilates ridges, which it
# tells apart by the second derivative across the line.
layer DiffusionShock(channels, orientations = 8, size = 5, alpha = 1.3) {
    space M2(orientations)
    metric Gd = diagonal
    metric Gs = diagonal
    param contrast = 0.5
    param sharpness = 4
    window size

    let smooth = diffusion(Gd)
    let flat = abs(contrast) / norm(grad(smooth, Gd), Gd, contrast)
    let valley = tanh(sharpness * A2(A2(smooth)))
    let shock = u + max(valley, 0) * (erosion(Gs, alpha) - u) - min(valley, 0) * (dilation(Gs, alpha) - u)
    u = flat * smooth + (1 - flat) * shock
}
