# Trainable nonlinearities, in place of activation functions.
group T(2)
space point

# The widest path: a connection passes no more than its weight.
semiring bottleneck {
    add(a, b) = max(a, b)
    mul(a, b) = min(a, b)
    zero = -inf
    one = inf
}

layer MaxPlus(in_features, out_features) {
    mix(out_features, semiring = maxplus)
}

layer MinPlus(in_features, out_features) {
    mix(out_features, semiring = minplus)
}

layer LogPlus(in_features, out_features, mu = 1) {
    mix(out_features, semiring = log(mu))
}

layer Bottleneck(in_features, out_features) {
    mix(out_features, semiring = bottleneck)
}

layer Dense(in_features, out_features, semiring = maxplus, bias = false) {
    mix(out_features, bias, semiring)
}

space R2

# A dilation with a freely trained kernel. In minplus it is an erosion, and in linear a depthwise convolution.
layer Morphology(channels, size = 5, semiring = maxplus) {
    convolve(size, semiring = semiring)
}
