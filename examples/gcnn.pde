# The inner layer of the vessel G-CNN.
group SE(2)
space M2(orientations = 8)

layer Convolve(in_channels, out_channels, size = 5) {
    convolve(size, out_channels)
    batchnorm()
    u = max(u, 0)
}
