"""Quantises the matrix products of the encoder's layers to int8, as far as each one allows.

Each column of a matrix has its own scale, and so has each token's vector. The usual single scale
for a whole batch would let one text change another's result. Even so, the few huge channels in the
activations of a RoBERTa or a ModernBERT would round the others to nearly zero. So each product is
tried on activations from the user's text, and gets the cheapest of three forms that is accurate:

1. It is quantised as it is.
2. Its input channels are first centred and scaled, which moves their range into the weights. This
   is SmoothQuant (Xiao et al., 2023), with the shift of Wei et al. (2023).
3. It stays in floating point.
"""

import hashlib
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int8

from spanbert_jax.hub.onnx.graph import Graph, Tensor
from spanbert_jax.models.weights import Weights, module_of

Matrix = Float[np.ndarray, "inputs outputs"]
Activations = Float[np.ndarray, "tokens inputs"]

_MAX_ACTIVATION_LEVEL = 127
# A CPU without VNNI adds pairs of products in 16 bits. With weights up to this level the sums
# cannot overflow, so its fastest instructions can be used, and all CPUs agree.
MAX_WEIGHT_LEVEL = 64
_ACTIVATION_ZERO_POINT = np.array(128, np.uint8)  # The fast instructions take unsigned activations.
_MIN_SCALE = np.array(1e-30, np.float32)  # Prevents a division by zero.
# The fractions of a channel's range that are tried for moving into the weights.
_SMOOTHING_STRENGTHS = (0.5, 0.75)
# Smoothing takes time, so an accurate product gets it only if that divides its error by this much.
_GAIN_WORTH_SMOOTHING = 1.5


class Smoothing(NamedTuple):
    """What is subtracted from each input channel of a product, and what it is then divided by."""

    shifts: Float[np.ndarray, " inputs"]
    scales: Float[np.ndarray, " inputs"]


class Trial(NamedTuple):
    """The relative errors of one product in int8, without and with its best smoothing."""

    plain_error: float
    smoothed_error: float
    smoothing: Smoothing


def layer_matrix_shapes(weights: Weights) -> set[tuple[int, ...]]:
    """Return the shapes of the matrices in the encoder's layers, by which they are recognised."""
    return {
        weight.shape[-2:]
        for name, weight in weights.items()
        if module_of(name) == "encoder" and name.endswith(".kernel")
    }


def key_of(matrix: Matrix) -> str:
    """Return a name for a product that is the same in each of a model's graphs."""
    return hashlib.sha256(np.ascontiguousarray(matrix).data).hexdigest()[:24]


def try_in_int8(activations: Activations, matrix: Matrix) -> Trial:
    """Measure how far a product's result moves in int8, on some of its real inputs."""
    exact = activations @ matrix
    # The part of the result that is the same for every token carries no information.
    spreads = np.square(exact - exact.mean(axis=0)).sum(axis=1) + _MIN_SCALE

    def error(shifts: np.ndarray, scales: np.ndarray) -> float:
        """Return the root of the mean, over the tokens, of the squared relative error."""
        inputs = (activations - shifts) / scales
        steps = np.maximum(np.abs(inputs).max(axis=1), _MIN_SCALE)[:, None] / _MAX_ACTIVATION_LEVEL
        levels, column_scales = _round_weights(scales[:, None] * matrix)
        result = np.round(inputs / steps) * steps @ (levels * column_scales) + shifts @ matrix
        return float(np.sqrt((np.square(result - exact).sum(axis=1) / spreads).mean()))

    shifts = activations.mean(axis=0)
    ranges = np.abs(activations - shifts).max(axis=0)
    # A channel that was quiet in the sample may not be so in other texts, and must not be blown up.
    ranges = np.maximum(ranges, max(float(np.median(ranges)) / 2, 1e-6))
    weight_ranges = np.maximum(np.abs(matrix).max(axis=1), 1e-6)
    smoothings = [
        Smoothing(shifts, ranges**strength / weight_ranges ** (1 - strength))
        for strength in _SMOOTHING_STRENGTHS
    ]
    errors = [error(*smoothing) for smoothing in smoothings]
    plain_error = error(np.zeros_like(shifts), np.ones_like(shifts))
    return Trial(plain_error, min(errors), smoothings[int(np.argmin(errors))])


class Int8Graph(Graph):
    """A graph that multiplies by the weight matrices of the encoder's layers in int8.

    Args:
        weights: The model's weights.
        trials: The errors of the products, by `key_of` their matrices. A product that has none was
            not used on the user's text, and stays in floating point.
        tolerance: The largest relative error that is accepted in a product.
    """

    def __init__(self, weights: Weights, trials: Mapping[str, Trial], tolerance: float) -> None:
        """Start an empty graph."""
        super().__init__()
        self._layer_shapes = layer_matrix_shapes(weights)
        self._trials, self._tolerance = trials, tolerance

    def multiply(self, left: Tensor, right: Tensor) -> str:
        """Add ONNX nodes for the matrix product `left @ right`, and return its output's name."""
        if not (isinstance(right, np.ndarray) and right.shape in self._layer_shapes):
            return super().multiply(left, right)
        trial = self._trials.get(key_of(right))
        if trial is None or min(trial.plain_error, trial.smoothed_error) > self._tolerance:
            return super().multiply(left, right)
        if trial.plain_error <= min(self._tolerance, _GAIN_WORTH_SMOOTHING * trial.smoothed_error):
            return self._multiply_in_int8(left, right)
        shifts, scales = trial.smoothing
        smoothed = self.op("Mul", self.op("Sub", left, shifts), 1 / scales)
        # The product has an input for a bias, but would multiply that by the tokens' scales too.
        return self.op(
            "Add", self._multiply_in_int8(smoothed, scales[:, None] * right), shifts @ right
        )

    def _multiply_in_int8(self, left: Tensor, right: Matrix) -> str:
        """Add the nodes that quantise each token's vector in `left`, and multiply it by `right`."""
        levels, column_scales = _round_weights(right)
        largest = self.op("ReduceMax", self.op("Abs", left), np.array([-1]))
        token_scales = self.op("Max", largest, _MIN_SCALE)
        step = np.array(1 / _MAX_ACTIVATION_LEVEL, np.float32)
        scaled = self.op("Div", left, token_scales)
        activations = self.op("QuantizeLinear", scaled, step, _ACTIVATION_ZERO_POINT)
        # The weights are signed and have no zero point. Unsigned ones take twice as long on a CPU
        # with VNNI, and with a zero point that nodes share, the graph does not open on one without.
        inputs = activations, levels, token_scales, step * column_scales, _ACTIVATION_ZERO_POINT
        return self.op("MatMulIntegerToFloat", *inputs, domain="com.microsoft")


def _round_weights(matrix: Matrix) -> tuple[Int8[np.ndarray, "inputs outputs"], np.ndarray]:
    """Return a matrix as whole numbers, and the scale that each of its columns then has."""
    column_scales = np.maximum(np.abs(matrix).max(axis=0), _MIN_SCALE) / MAX_WEIGHT_LEVEL
    return np.round(matrix / column_scales).astype(np.int8), column_scales
