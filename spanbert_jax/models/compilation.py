"""Compiles functions as `jax.jit` does, but avoids a wrong result of jaxlib 0.10.2 on a CPU.

That version, the newest for Python 3.11, may hand a matrix product and a reduction of its result to
the YNNPACK library as one fused operation, which is computed wrongly for some shapes
(jax-ml/jax#39103). Never fusing reductions would make a training step about 6% slower, and jaxlib
0.10.1 logs errors whenever it reads its compilation cache. So only a program that contains such an
operation is compiled again, without fused reductions.
"""

import re
from collections.abc import Callable
from typing import Any

import jax
import jaxlib
import numpy as np

_FAULTY_JAXLIB = "0.10.2"
_WITHOUT_FUSED_REDUCTIONS = {
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"
}
# In the text of a compiled program: a computation's name and body, and a call to YNNPACK.
_COMPUTATION = re.compile(r"^%(\S+) [^\n]*\{\n(.*?)^\}", re.MULTILINE | re.DOTALL)
_YNNPACK_CALL = re.compile(r"calls=%([^\s,]+),[^\n]*__ynn_fusion")


def safe_jit(function: Callable[..., Any], **options: Any) -> Any:
    """Return `jax.jit(function, **options)`, guarded against jaxlib 0.10.2's wrong CPU results.

    Use it for every outermost function that multiplies matrices or runs a user's code. The
    function must take only positional arguments, and none of them may be static.
    """
    if jaxlib.__version__ == _FAULTY_JAXLIB and jax.default_backend() == "cpu":
        return _GuardedJit(function, options)
    return jax.jit(function, **options)


class _GuardedJit:
    """A jitted function that inspects its compiled program once for each shape of its inputs."""

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        """Jit `function` with `options` twice: normally, and with XLA's fused CPU reductions off.

        The second version is for shapes at which jaxlib 0.10.2 would give a wrong result.
        """
        self._fused = jax.jit(function, **options)
        self._unfused = jax.jit(function, compiler_options=_WITHOUT_FUSED_REDUCTIONS, **options)
        self._chosen: dict[Any, Callable[..., Any]] = {}

    def __call__(self, *arguments: Any) -> Any:
        """Call the jitted function, without fused reductions if jaxlib 0.10.2 would get them wrong.

        The compiled code is checked for the faulty fusion once for each shape of the arguments.
        """
        leaves, structure = jax.tree.flatten(arguments)
        if any(isinstance(leaf, jax.core.Tracer) for leaf in leaves):
            return self._fused(*arguments)  # The enclosing function is what gets compiled.
        signature = structure, *((np.shape(leaf), getattr(leaf, "dtype", None)) for leaf in leaves)
        if signature not in self._chosen:
            # JAX keeps this compilation, so the call below does not repeat it.
            program = self._fused.lower(*arguments).compile().as_text() or ""
            is_faulty = _reduces_fused_product(program)
            self._chosen[signature] = self._unfused if is_faulty else self._fused
        return self._chosen[signature](*arguments)

    def __getattr__(self, name: str) -> Any:
        """Offer the other methods of a jitted function, such as `lower`."""
        return getattr(self._fused, name)


def _reduces_fused_product(program: str) -> bool:
    """Return whether compiled XLA code fuses a matrix product with a reduction of its result.

    `program` is the code's HLO text. Only fusions that run in the CPU library YNNPACK count, since
    jaxlib 0.10.2 may compute those wrongly. A reduction followed by a product, as in attention, is
    not affected.
    """
    bodies = dict(_COMPUTATION.findall(program))
    fusions = (bodies[name] for name in _YNNPACK_CALL.findall(program))
    # An instruction is always listed after its operands.
    return any(" reduce" in body.partition(" dot(")[2] for body in fusions)
