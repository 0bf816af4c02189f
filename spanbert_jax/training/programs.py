"""Inference programs: pure functions of a model and its inputs, which JAX runs or ONNX exports."""

import copy
import functools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.sharding import Mesh

from spanbert_jax.data.batches import local_batch_indices
from spanbert_jax.inference.runner import Arrays, Item, Runner
from spanbert_jax.models.abstract import AbstractModel
from spanbert_jax.models.execution import Execution, Precision
from spanbert_jax.models.weights import LAYERS, Params, Weights, flatten_params
from spanbert_jax.training.hardware import inference_execution, jit_for
from spanbert_jax.training.mesh import (
    batch_sharding,
    gather_to_host,
    local_mesh,
    replicated_sharding,
    single_device_mesh,
)
from spanbert_jax.training.stopping import interruptible


class Program(NamedTuple):
    """One computation that a trained model offers, independent of what runs it.

    Attributes:
      build: Builds the model, with only the modules that this program uses.
      inputs: The dtype and shape of each input, such as "int32[batch, length]". An axis with a name
        may have any size.
      apply: Computes the outputs from the model and a dict of the inputs.
      has_batch_axis: Whether the first axis of every input is a batch axis, which can be split over
        devices. If not, each host runs the program by itself on one device.
      options: JSON data that tells the caller how to use the program.
    """

    build: Callable[[Execution, nnx.Rngs], nnx.Module]
    inputs: Mapping[str, str]
    apply: Callable[[Any, dict[str, Any]], Any] = lambda model, inputs: model(inputs)
    has_batch_axis: bool = True
    options: Mapping[str, Any] = {}

    def input_shapes(self, size_of: Callable[[str], Any]) -> dict[str, jax.ShapeDtypeStruct]:
        """Return each input's shape and dtype, using `size_of` to look up the named axes' sizes."""
        shapes = {}
        for name, specification in self.inputs.items():
            dtype, *axes = re.findall(r"\w+", specification)
            shape = [int(axis) if axis.isdigit() else size_of(axis) for axis in axes]
            shapes[name] = jax.ShapeDtypeStruct(shape, dtype)
        return shapes


class JaxRunner(Runner):
    """A runner that compiles a program with JAX. Every host gets all of the outputs.

    Call `with_weights` or `with_params` to get a copy that can be run.

    Args:
      program: The program to run.
      mesh: The devices of a training run. The default is all of this host's devices.
      precision: The precision to compute in.
    """

    compiles = True
    _params: Params

    def __init__(
        self, program: Program, mesh: Mesh | None = None, precision: Precision = "float32"
    ) -> None:
        """Jit one inference function of a model, `program`, still without any weights.

        It computes in `precision` on the devices of `mesh`, which defaults to all of this host's.
        """
        self._program = program
        self._precision = precision
        self._full_mesh = mesh or local_mesh()
        self._mesh = self._full_mesh if program.has_batch_axis else single_device_mesh()
        self.options = program.options
        self.devices = self._mesh.size
        execution = inference_execution(self._mesh, precision)
        model = self._model = AbstractModel(functools.partial(program.build, execution))
        self._unstacks_layers = not execution.scan_layers

        def apply(params: Params, inputs: dict[str, Any]) -> Any:
            """Run the model with these parameters on one batch of inputs, under jit."""
            # The compiler removes this stacking, because the encoder takes the layers apart again.
            weights = {
                name: jnp.stack(value) if type(value) is list else value
                for name, value in flatten_params(params).items()
            }
            with execution.precision():
                return program.apply(model.bind(weights), inputs)

        self._compiled = jit_for(self._mesh, apply, out_shardings=replicated_sharding(self._mesh))

    def with_weights(self, weights: Weights) -> Self:
        """Return a copy of this compiled model with these NumPy weights put on the devices."""
        used = flatten_params(self._model.select_params(weights))
        for name in [name for name in used if name.startswith(LAYERS)]:
            layers = used[name]
            if layers.ndim == 3:  # Only matrices are stored in the lower precision.
                layers = layers.astype(self._precision, copy=False)
            used[name] = list(layers) if self._unstacks_layers else layers
        return self._copy_with(jax.device_put(used, replicated_sharding(self._mesh)))

    def with_params(self, params: Params) -> Self:
        """Return a copy of this compiled model that uses a training run's on-device parameters.

        The copy shares the compiled code, so nothing is compiled again.
        """
        used = self._model.select_params(flatten_params(params))
        if self._program.has_batch_axis:
            return self._copy_with(used)
        return self.with_weights(flatten_params(gather_to_host(used, self._full_mesh)))

    def __call__(self, inputs: Arrays) -> Any:
        """Run the compiled model on one batch, and return its outputs as NumPy arrays."""
        return jax.device_get(self._dispatch(inputs))

    def warm_up(self, **sizes: int) -> None:
        """Compile the model by running it on zeros. `sizes` gives each named input axis's size."""
        shapes = self._program.input_shapes(lambda name: sizes[name])
        self({name: np.zeros(shape.shape, shape.dtype) for name, shape in shapes.items()})

    def interruptible(self, items: Iterable[Item]) -> Iterator[Item]:
        """Yield the items, but raise `Interrupted` if the surrounding training run has to stop."""
        return interruptible(items)

    def _run_batches(self, batches: Iterable[Arrays]) -> Iterator[Any]:
        """Yield each batch's outputs, while the devices already work on the next batch."""
        in_flight: list[Any] = []
        for batch in batches:
            in_flight.append(self._dispatch(batch))
            if len(in_flight) > 1:
                yield jax.device_get(in_flight.pop(0))
        yield from jax.device_get(in_flight)

    def _dispatch(self, inputs: Arrays) -> Any:
        """Start the model on one batch, and return its device outputs without waiting for them."""
        if self.devices > 1:
            sharding = batch_sharding(self._mesh)
            local = {
                name: array[local_batch_indices(sharding, len(array))]
                for name, array in inputs.items()
            }
            inputs = jax.make_array_from_process_local_data(sharding, local)
        return self._compiled(self._params, inputs)

    def _copy_with(self, params: Params) -> Self:
        """Return a shallow copy of this compiled model with these device arrays as parameters."""
        runner = copy.copy(self)
        runner._params = params
        return runner
