"""Multiplies by the matrices of the encoder's layers in int8."""

import numpy as np

from spanbert_jax.hub.onnx.graph import Graph, Tensor
from spanbert_jax.models.weights import LAYERS, Weights

_MOST = 127
_ZERO = np.array(128, np.uint8)  # The fast instructions take unsigned activations.
_TINY = np.array(1e-30, np.float32)


class Int8Graph(Graph):
    """Each column of a matrix has its own scale, as has each token's vector.

    The usual single scale for a whole batch would let one text change another's result, and the
    few huge activations of a RoBERTa or a ModernBERT would round all the others to zero.
    """

    def __init__(self, weights: Weights) -> None:
        super().__init__()
        self._shapes = {x.shape[1:] for name, x in weights.items() if name.startswith(LAYERS)}

    def multiply(self, left: Tensor, right: Tensor) -> str:
        if not (isinstance(right, np.ndarray) and right.shape in self._shapes):
            return super().multiply(left, right)
        column_scales = np.maximum(np.abs(right).max(axis=0), _TINY) / _MOST
        weights = np.round(right / column_scales).astype(np.int8)
        largest = self.op("Max", self.op("ReduceMax", self.op("Abs", left), np.array([-1])), _TINY)
        step = np.array(1 / _MOST, np.float32)
        rounded = self.op("QuantizeLinear", self.op("Div", left, largest), step, _ZERO)
        operands = rounded, weights, largest, step * column_scales, _ZERO
        return self.op("MatMulIntegerToFloat", *operands, domain="com.microsoft")
