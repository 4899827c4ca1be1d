"""Tracing a user's function once into a program that can be compared, cached and analysed."""

import dataclasses
import functools
import itertools
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import JaxprEqn, Literal

from jaxlsq.errors import InputError
from jaxlsq.problem import elementary
from jaxlsq.problem.jaxprs import bind, narrowed, opened, primitives, structure, walk

_FACTORIZATIONS = ("cholesky", "eig", "eigh", "fft", "geqrf", "lu", "qr", "svd", "triangular_solve")
# JAX caches the traces of nested functions, stale globals and all; a new value here bypasses that.
_generation = jax.make_user_context(0)
_generations = itertools.count(1)
_programs: "weakref.WeakValueDictionary[Hashable, Program]" = weakref.WeakValueDictionary()


@dataclasses.dataclass(frozen=True, eq=False)
class Program:
    """A traced function with its numbers taken out. Equal programs are the same object."""

    closed: Any

    def __call__(self, constants: Sequence[Any], *args: Any, often: bool = False) -> Array:
        """`often` says that this runs on enough rows to repay a longer compilation."""
        inputs = [*constants, *jax.tree.leaves(args)]
        made_in = self.closed.out_avals[0].dtype
        closed = (
            self.closed if jax.dtypes.canonicalize_dtype(made_in) == made_in else self._narrowed
        )
        if often and not self._primitives.isdisjoint(elementary.QUICKENED):
            return elementary.quickly(closed, inputs)[0]
        return jax.core.eval_jaxpr(*opened(closed), *inputs)[0]

    @functools.cached_property
    def _narrowed(self) -> Any:
        return narrowed(self.closed)

    @functools.cached_property
    def _primitives(self) -> set[str]:
        return set(primitives(opened(self.closed)[0]))

    @functools.cached_property
    def factorizes(self) -> bool:
        """Whether it calls LAPACK or an FFT, which wait on XLA's thread pool."""
        return not self._primitives.isdisjoint(_FACTORIZATIONS)

    def prefers_reverse(self, cheaper: bool) -> bool:
        """Whether to differentiate in reverse mode; some primitives allow only one mode."""
        if "custom_vjp_call" in self._primitives:
            return True
        return cheaper and "while" not in self._primitives


class Traced(NamedTuple):
    program: Program
    constants: list[Any]
    shape: tuple[int, ...]
    dtype: np.dtype


def fresh_jaxpr(function: Callable[..., Any], *specs: Any) -> Any:
    """The jaxpr of the function as it is now."""
    with _generation(next(_generations)), jax.default_matmul_precision("highest"):
        return jax.make_jaxpr(lambda *args: function(*args))(*specs)


def trace(function: Callable[..., Any], *specs: Any, role: str = "model") -> Traced:
    """Trace a function with one array for a result, explaining the mistakes that people make."""
    try:
        closed = fresh_jaxpr(function, *specs)
    except jax.errors.TracerBoolConversionError as error:
        raise InputError(
            f"The {role} uses a Python `if`, `and`, `or`, `min` or `max` on a parameter or on the "
            "data, which JAX cannot differentiate. Write jnp.where(condition, a, b), jnp.minimum "
            "or jnp.maximum instead."
        ) from error
    except (jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError) as error:
        raise InputError(
            f"The {role} passes a parameter or the data to numpy, scipy, math or float(), which "
            "JAX cannot differentiate. Use jax.numpy (import jax.numpy as jnp; np.exp and math.exp "
            "become jnp.exp) and jax.scipy instead."
        ) from error
    except jax.errors.NonConcreteBooleanIndexError as error:
        raise InputError(
            f"The {role} indexes with a boolean mask. Write jnp.where(mask, a, b) instead."
        ) from error
    return _without_numbers(closed)


def _without_numbers(closed: Any) -> Traced:
    """Make constants and literals arguments, so that new values need no new compilation."""
    jaxpr, arrays = opened(closed)
    literals = [
        atom.val  # type: ignore[union-attr]
        for eqn in jaxpr.eqns
        for at, atom in enumerate(eqn.invars)
        if _movable(eqn, at)
    ]
    # Copies: JAX ties an array's identity to one precision, and the caller may change it later.
    arrays = [a if _is_opaque(a) else np.array(a) for a in arrays]
    constants = [np.array(literals, jnp.result_type(float)), *arrays]

    def rebuilt(numbers: Array, *rest: Any) -> list[Array]:
        taken = itertools.count()

        def rule(eqn: JaxprEqn, operands: list[Any]) -> list[Any]:
            for at, operand in enumerate(operands):
                if _movable(eqn, at):
                    operands[at] = numbers[next(taken)].astype(operand.dtype)
            return bind(eqn, operands)

        body = _Body(jaxpr, rest[: len(arrays)])
        return walk(body, rest[len(arrays) :], lambda constant: constant, rule, inline=False)

    specs = [jax.ShapeDtypeStruct(a.shape, a.dtype) for a in [*constants, *closed.in_avals]]
    general = jax.make_jaxpr(rebuilt)(*specs)
    program = _programs.setdefault(structure(general), Program(general))
    (result,) = closed.out_avals
    return Traced(program, constants, result.shape, result.dtype)


class _Body(NamedTuple):
    jaxpr: Any
    consts: Sequence[Any]


def _is_opaque(constant: Any) -> bool:
    is_key = jnp.issubdtype(constant.dtype, jax.dtypes.prng_key)
    return isinstance(constant, jax.core.Tracer) or bool(is_key)


def _movable(eqn: JaxprEqn, position: int) -> bool:
    atom: Any = eqn.invars[position]
    if not isinstance(atom, Literal) or atom.aval.shape:  # type: ignore[attr-defined]
        return False
    # A known exponent compiles to far faster code.
    is_exponent = position == 1 and "pow" in eqn.params.get("name", eqn.primitive.name)
    return not is_exponent and bool(jnp.issubdtype(atom.aval.dtype, jnp.floating))  # type: ignore[attr-defined]
