"""The operators as plain loops over NumPy arrays, and gradients by finite differences."""

import itertools
import math

import jax
import numpy as np


def pixel(image, row, column, outside=0.0):
    inside = 0 <= row < image.shape[0] and 0 <= column < image.shape[1]
    return image[row, column] if inside else np.full(image.shape[2], outside)


def bilinear(image, y, x):
    corners = itertools.product(
        (math.floor(y), math.floor(y) + 1), (math.floor(x), math.floor(x) + 1)
    )
    return sum((1 - abs(y - r)) * (1 - abs(x - c)) * pixel(image, r, c) for r, c in corners)


def conv(x, kernel, stride, padding):
    size = kernel.shape[0]
    height, width = ((side + 2 * padding - size) // stride + 1 for side in x.shape[1:3])
    out = np.zeros((len(x), height, width, kernel.shape[-1]))
    for b, y, z, i, j in np.ndindex(len(x), height, width, size, size):
        seen = pixel(x[b], y * stride + i - padding, z * stride + j - padding)
        out[b, y, z] += seen @ kernel[i, j]
    return out


def depthwise_conv(x, kernel):
    size, out = kernel.shape[0], np.zeros_like(x)
    for b, y, z, i, j in np.ndindex(*x.shape[:3], size, size):
        out[b, y, z] += pixel(x[b], y + i - size // 2, z + j - size // 2) * kernel[i, j, 0]
    return out


def deform_conv(x, offsets, mask, kernel, stride):
    size = kernel.shape[0]
    out = np.zeros((*mask.shape[:3], kernel.shape[-1]))
    for b, y, z, tap in np.ndindex(mask.shape):
        i, j = divmod(tap, size)
        row = y * stride + i - size // 2 + offsets[b, y, z, 2 * tap]
        column = z * stride + j - size // 2 + offsets[b, y, z, 2 * tap + 1]
        out[b, y, z] += mask[b, y, z, tap] * bilinear(x[b], row, column) @ kernel[i, j]
    return out


def carafe(x, logits):
    batch, height, width, channels = x.shape
    size = math.isqrt(logits.shape[-1] // 4)
    out = np.zeros((batch, 2 * height, 2 * width, channels))
    for b, y, z in np.ndindex(out.shape[:3]):
        # Pixel shuffle: channel 4 * tap + 2 * (y % 2) + z % 2 belongs to this output pixel.
        weights = np.exp(logits[b, y // 2, z // 2, 2 * (y % 2) + z % 2 :: 4])
        for tap, weight in enumerate(weights / weights.sum()):
            i, j = divmod(tap, size)
            out[b, y, z] += weight * pixel(x[b], y // 2 + i - size // 2, z // 2 + j - size // 2)
    return out


def max_pool(x, size, stride=1):
    height, width = (-(-side // stride) for side in x.shape[1:3])
    out = np.full((len(x), height, width, x.shape[3]), -np.inf)
    for b, y, z, i, j in np.ndindex(len(x), height, width, size, size):
        seen = pixel(x[b], y * stride + i - size // 2, z * stride + j - size // 2, -np.inf)
        out[b, y, z] = np.maximum(out[b, y, z], seen)
    return out


def silu(x):
    return x / (1 + np.exp(-x))


def batch_norm(x, scale, bias):
    planes = [x[..., c] for c in range(x.shape[-1])]
    return np.stack([(p - p.mean()) / math.sqrt(p.var() + 1e-3) for p in planes], -1) * scale + bias


def iou(a, b):
    width = max(0, min(a[2], b[2]) - max(a[0], b[0]))
    height = max(0, min(a[3], b[3]) - max(a[1], b[1]))
    union = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - width * height
    return width * height / union


def nms(boxes, scores, threshold, max_iou, limit):
    """One image's surviving (box index, class) pairs, best first."""
    kept = []
    for i, label in sorted(np.ndindex(scores.shape), key=lambda pair: -scores[pair]):
        rivals = [boxes[k] for k, other in kept if other == label]
        if scores[i, label] > threshold and all(iou(boxes[i], r) <= max_iou for r in rivals):
            kept.append((i, label))
    return kept[:limit]


def finite_differences(function, array, step=1e-6):
    """The gradient of scalar `function()` in `array`, which it reads and this nudges in place."""
    gradient = np.zeros_like(array)
    for index in np.ndindex(array.shape):
        value = array[index]
        array[index] = value + step
        above = function()
        array[index] = value - step
        gradient[index] = (above - function()) / (2 * step)
        array[index] = value
    return gradient


def assert_same_values_and_gradients(ours, loop, *arrays):
    """Compares the output, and the gradient in every element of every float64 argument."""
    expected = loop(*arrays)
    np.testing.assert_allclose(jax.jit(ours)(*arrays), expected, atol=1e-10)
    weights = np.random.default_rng(0).normal(size=expected.shape)
    gradients = jax.jit(jax.grad(lambda inputs: (ours(*inputs) * weights).sum()))(arrays)
    gradients = jax.device_get(gradients)  # JAX may still be reading the arrays that we nudge below
    for array, gradient in zip(arrays, gradients, strict=True):
        wanted = finite_differences(lambda: (loop(*arrays) * weights).sum(), array)
        assert abs(wanted).max() > 1e-3
        np.testing.assert_allclose(gradient, wanted, atol=1e-6)
