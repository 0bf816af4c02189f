"""A program is a pure function of a model and some arrays. JAX runs it, or it is exported."""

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

from spanbert_jax.data.batches import own_rows
from spanbert_jax.inference.runner import Arrays, Item, Runner
from spanbert_jax.models.abstract import AbstractModel
from spanbert_jax.models.execution import Execution, Precision
from spanbert_jax.models.weights import LAYERS, Params, Weights, by_name
from spanbert_jax.training.hardware import inference_execution
from spanbert_jax.training.mesh import gathered, local_mesh, one_device, replicated, row_sharding
from spanbert_jax.training.stopping import interruptible


class Program(NamedTuple):
    build: Callable[[Execution, nnx.Rngs], nnx.Module]  # It has only the modules that are used.
    inputs: Mapping[str, str]  # Such as "int32[batch, length]", where a name stands for any size.
    apply: Callable[[Any, dict[str, Any]], Any] = lambda model, inputs: model(inputs)
    # Whether all inputs begin with an axis of rows. If not, each host works alone, on one device.
    has_rows: bool = True
    options: Mapping[str, Any] = {}

    def input_shapes(self, size_of: Callable[[str], Any]) -> dict[str, jax.ShapeDtypeStruct]:
        shapes = {}
        for name, described in self.inputs.items():
            dtype, *axes = re.findall(r"\w+", described)
            shape = [int(axis) if axis.isdigit() else size_of(axis) for axis in axes]
            shapes[name] = jax.ShapeDtypeStruct(shape, dtype)
        return shapes


class Compiled(Runner):
    """A program on JAX's devices. Every host gets all the outputs."""

    compiles = True
    _params: Params

    def __init__(
        self, program: Program, mesh: Mesh | None = None, precision: Precision = "float32"
    ) -> None:
        """The mesh is that of a run, and by default has this host's devices."""
        self._program, self._whole_mesh, self._precision = program, mesh or local_mesh(), precision
        self._mesh = self._whole_mesh if program.has_rows else one_device()
        self.options, self.devices = program.options, self._mesh.size
        execution = inference_execution(self._mesh, precision)
        model = self._model = AbstractModel(functools.partial(program.build, execution))
        self._splits_layers = not execution.scan_layers

        def apply(params: Params, inputs: dict[str, Any]) -> Any:
            # The compiler removes these stacks, as the encoder takes them apart again.
            named = {k: jnp.stack(x) if type(x) is list else x for k, x in by_name(params).items()}
            with execution.precision():
                return program.apply(model.bind(named), inputs)

        self._compiled = jax.jit(apply, out_shardings=replicated(self._mesh))

    def with_weights(self, weights: Weights) -> Self:
        used = by_name(self._model.pick(weights))
        for name in [name for name in used if name.startswith(LAYERS)]:
            stack = used[name]
            stack = stack.astype(self._precision, copy=False) if stack.ndim == 3 else stack
            used[name] = list(stack) if self._splits_layers else stack
        return self._with(jax.device_put(used, replicated(self._mesh)))

    def with_params(self, params: Params) -> Self:
        """Takes those of a run, where they lie. The result shares this one's compilations."""
        used = self._model.pick(by_name(params))
        if self._program.has_rows:
            return self._with(used)
        return self.with_weights(by_name(gathered(used, self._whole_mesh)))

    def __call__(self, inputs: Arrays) -> Any:
        return jax.device_get(self._start(inputs))

    def warm_up(self, **sizes: int) -> None:
        shapes = self._program.input_shapes(lambda name: sizes[name])
        self({name: np.zeros(x.shape, x.dtype) for name, x in shapes.items()})

    def interruptible(self, items: Iterable[Item]) -> Iterator[Item]:
        return interruptible(items)

    def _each(self, batches: Iterable[Arrays]) -> Iterator[Any]:
        """The devices work on the next batch while this one's outputs are read."""
        started: list[Any] = []
        for batch in batches:
            started.append(self._start(batch))
            if started[1:]:
                yield jax.device_get(started.pop(0))
        yield from jax.device_get(started)

    def _start(self, inputs: Arrays) -> Any:
        if self.devices > 1:
            sharding = row_sharding(self._mesh)
            own = {name: x[own_rows(sharding, len(x))] for name, x in inputs.items()}
            inputs = jax.make_array_from_process_local_data(sharding, own)
        return self._compiled(self._params, inputs)

    def _with(self, params: Params) -> Self:
        bound = copy.copy(self)
        bound._params = params
        return bound
