"""Quantises the matrix products of the encoder's layers to int8."""

import numpy as np

from spanbert_jax.hub.onnx.graph import Graph, Tensor
from spanbert_jax.models.weights import Weights, module_of

_MAX_LEVEL = 127
_ACTIVATION_ZERO_POINT = np.array(128, np.uint8)  # The fast instructions take unsigned activations.
_MIN_SCALE = np.array(1e-30, np.float32)  # Prevents a division by zero.


class Int8Graph(Graph):
    """A graph that multiplies by the weight matrices of the encoder's layers in int8.

    Each column of a matrix has its own scale, and so has each token's vector. The usual single
    scale for a whole batch would let one text change another's result, and the few huge
    activations of a RoBERTa or a ModernBERT would round all the others to zero.
    """

    def __init__(self, weights: Weights) -> None:
        """Start an ONNX graph that quantises products with the encoder layers' matrices to int8.

        `weights` are the model's weights, from which the shapes of those matrices are taken.
        """
        super().__init__()
        self._layer_shapes = {
            weight.shape[-2:]
            for name, weight in weights.items()
            if module_of(name) == "encoder" and name.endswith(".kernel")
        }

    def multiply(self, left: Tensor, right: Tensor) -> str:
        """Add ONNX nodes for the matrix product `left @ right`, and return its output's name.

        It is quantised to int8 if `right` is a constant with the shape of a weight matrix in the
        encoder's layers.
        """
        if not (isinstance(right, np.ndarray) and right.shape in self._layer_shapes):
            return super().multiply(left, right)
        column_scales = np.maximum(np.abs(right).max(axis=0), _MIN_SCALE) / _MAX_LEVEL
        weights = np.round(right / column_scales).astype(np.int8)
        largest = self.op("ReduceMax", self.op("Abs", left), np.array([-1]))
        token_scales = self.op("Max", largest, _MIN_SCALE)
        step = np.array(1 / _MAX_LEVEL, np.float32)
        scaled = self.op("Div", left, token_scales)
        activations = self.op("QuantizeLinear", scaled, step, _ACTIVATION_ZERO_POINT)
        # The weights are signed and have no zero point. Unsigned ones take twice as long on a CPU
        # with VNNI, and with a zero point that nodes share, the graph does not open on one without.
        return self.op(
            "MatMulIntegerToFloat",
            activations,
            weights,
            token_scales,
            step * column_scales,
            _ACTIVATION_ZERO_POINT,
            domain="com.microsoft",
        )
