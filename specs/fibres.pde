# Flows that enhance a field of fibre orientations, and keep its crossings.
# `lateral` slows a flow across a fibre, where `inf` forbids it, and `stiffness` slows it between directions.
group SE(3)

layer Diffusion(channels, duration = 1, lateral = 3, stiffness = 20, orientations = 162) {
    space M3(orientations)
    time duration
    du/dt = laplacian(u, diagonal(1, lateral, stiffness))
}

layer TotalVariation(channels, duration = 0.2, lateral = 3, stiffness = 20, orientations = 162, eps = 0.02) {
    space M3(orientations)
    time duration
    du/dt = tv(diagonal(1, lateral, stiffness), eps)
}

layer MeanCurvature(channels, duration = 1, lateral = 3, stiffness = 20, orientations = 162, eps = 0.02) {
    space M3(orientations)
    time duration
    du/dt = mcf(diagonal(1, lateral, stiffness), eps)
}
