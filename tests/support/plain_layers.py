"""Layers written plainly in NumPy, on [batch, channels, height, width]."""

import numpy as np


def seeded(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).uniform(-1, 1, shape).astype(np.float32)


def planar(x):
    return x.transpose(0, 3, 1, 2)


def interleaved(x):
    return x.transpose(0, 2, 3, 1)


def same_pads(x, kernel, strides=(1, 1)):
    """TensorFlow's SAME, as (before, after) for each axis."""
    totals = [max((-(-n // s) - 1) * s + k - n, 0) for n, k, s in zip(x.shape[2:], kernel, strides, strict=True)]
    return [(total // 2, total - total // 2) for total in totals]


def windows(x, kernel, strides=(1, 1), pads=((0, 0), (0, 0)), fill=0.0):
    padded = np.pad(x, [(0, 0), (0, 0), *pads], constant_values=fill)
    return np.lib.stride_tricks.sliding_window_view(padded, kernel, (2, 3))[:, :, :: strides[0], :: strides[1]]


def conv(x, w, strides=(1, 1), pads=((0, 0), (0, 0)), dilations=(1, 1), groups=1):
    reach = [(k - 1) * d + 1 for k, d in zip(w.shape[2:], dilations, strict=True)]
    taps = windows(x, reach, strides, pads)[..., :: dilations[0], :: dilations[1]]
    pairs = zip(np.split(taps, groups, 1), np.split(w, groups), strict=True)
    return np.concatenate([np.einsum("nchwij,kcij->nkhw", a, b) for a, b in pairs], 1)


def deconv(x, w, stride):
    """Uncropped. `w` is [in, out, height, width]."""
    spread = np.zeros([*x.shape[:2], *[(n - 1) * stride + 1 for n in x.shape[2:]]], x.dtype)
    spread[:, :, ::stride, ::stride] = x
    return conv(spread, w.swapaxes(0, 1)[:, :, ::-1, ::-1], pads=[(k - 1, k - 1) for k in w.shape[2:]])


def pool(x, reduce, kernel, strides, pads=((0, 0), (0, 0))):
    """`reduce` is np.nanmax or np.nanmean, so padding does not count."""
    return reduce(windows(x, kernel, strides, pads, np.nan), (4, 5))


def softmax(x, axis=-1):
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def elu(x, alpha=1.0):
    return np.where(x > 0, x, alpha * np.expm1(x))


def lrn(x, radius, bias, alpha, beta):
    sums = [(x[:, max(c - radius, 0) : c + radius + 1] ** 2).sum(1) for c in range(x.shape[1])]
    return x * (bias + alpha * np.stack(sums, 1)) ** -beta


def resize(x, size, source):
    """Linear, where `source(i, old, new)` is the position of output i among the inputs."""
    for axis, new in zip((2, 3), size, strict=True):
        old = x.shape[axis]
        weights = [np.interp(source(np.arange(new), old, new), np.arange(old), row) for row in np.eye(old)]
        x = np.moveaxis(np.moveaxis(x, axis, -1) @ np.array(weights, np.float32), -1, axis)
    return x
