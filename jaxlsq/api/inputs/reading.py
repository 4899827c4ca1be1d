"""Reading a model: its parameters, which are linear, whether its rows are independent."""

import collections
import math
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal

from jaxlsq.api.inputs.arrays import Columns
from jaxlsq.api.inputs.values import Given, check_names
from jaxlsq.errors import InputError
from jaxlsq.models.base import Binding, Context, Model
from jaxlsq.problem.fingerprint import fingerprint
from jaxlsq.problem.independence import rows_are_independent
from jaxlsq.problem.jaxprs import opened
from jaxlsq.problem.linearity import interactions
from jaxlsq.problem.parameters import Layout
from jaxlsq.problem.problem import Form, make_form
from jaxlsq.problem.trace import fresh_jaxpr, trace

_CACHE_SIZE = 256
_cache: "collections.OrderedDict[Hashable, Any]" = collections.OrderedDict()


class Outputs(NamedTuple):
    """One row of y."""

    shape: tuple[int, ...]
    is_complex: bool


class Reading(NamedTuple):
    form: Form
    constants: list[Any]
    binding: Binding
    outputs: Outputs
    columns: tuple[str, ...] | None  # of a table, those that the model uses
    unread: dict[int, np.ndarray]  # of a matrix, the columns that it does not
    x_specs: Any  # that the program was traced for
    rounded: bool  # whether it closes over float32 numbers

    def select(self, x: Any) -> Any:
        if self.columns is None:
            return x
        if not isinstance(x, Columns):
            raise InputError(f"x must be a table with the columns {', '.join(self.columns)}.")
        return Columns((name, x[name]) for name in self.columns)


def read(model: Model, x: Any, y: Any, given: Given, conditioned: bool, dtype: np.dtype) -> Reading:
    """Traces only if something that the model can read has changed since it was last traced."""
    leaves, tree = jax.tree.flatten(x)
    outputs = Outputs(y.shape[1:], y.dtype.kind == "c")
    identity = fingerprint(model)
    rows = tuple((leaf.shape[1:], leaf.dtype.kind == "c") for leaf in leaves)
    key = (identity, tree, rows, outputs, given.signature, conditioned, dtype)
    # A model that couples its rows is traced for one length only.
    found = _cache.get(key) or _cache.get((key, len(y)))
    if found is None:
        found = _read(model, x, len(y), outputs, given, conditioned, dtype)
        concrete = not any(isinstance(constant, jax.core.Tracer) for constant in found.constants)
        _remembered(
            key if found.form.rowwise else (key, len(y)), concrete and bool(identity), found
        )
    return found


def traced_once(model: Model, function: Any, specs: Any) -> tuple[tuple[int, ...], np.dtype]:
    """The shape and type of what one of the model's functions returns."""
    leaves, tree = jax.tree.flatten(specs)
    identity = fingerprint(model)
    key = (identity, tree, tuple(leaves))
    return _cache.get(key) or _remembered(key, identity is not None, trace(function, specs)[2:])


def _remembered(key: Hashable, reusable: bool, value: Any) -> Any:
    if reusable:
        _cache[key] = value
        if len(_cache) > _CACHE_SIZE:
            _cache.popitem(last=False)
    return value


def retraced(reading: Reading, x: Any, count: int, dtype: np.dtype) -> Reading:
    """The reading of a model that couples its rows, for an x of another length."""
    tracer = _Tracer(reading.binding, reading.form.layout, reading.outputs, x, dtype)
    traced = trace(tracer.whole(count), *tracer.specs(count))
    form = reading.form.but(program=traced.program)
    return reading._replace(form=form, constants=traced.constants, x_specs=tracer.specs(count)[0])


def _read(
    model: Model,
    x: Any,
    count: int,
    outputs: Outputs,
    given: Given,
    conditioned: bool,
    dtype: np.dtype,
) -> Reading:
    context = Context(
        _specs(x, 1, dtype), outputs.shape, given.named, given.positional, conditioned
    )
    binding = model.bind(context)
    layout = _layout(model, binding, given)
    tracer = _Tracer(binding, layout, outputs, x, dtype)
    symbolic = tracer.if_rowwise()
    closed = symbolic or trace(tracer.whole(count), *tracer.specs(count)).program.closed
    columns, unread = _usage(closed, x, len(layout.shapes) + bool(binding.basis))
    if binding.basis is not None and columns is not None:
        columns = tuple(x)  # the basis is placed on all of them
    if columns is not None and len(columns) < len(x):
        x = Columns((name, x[name]) for name in columns)
        tracer = _Tracer(_with_all_columns(binding, context.x), layout, outputs, x, dtype)
    function = tracer.one_row if symbolic else tracer.whole(count)
    specs = tracer.specs(None if symbolic else count)
    program, constants, _, _ = trace(function, *specs)

    before = len(constants) + len(jax.tree.leaves(x))
    free = [leaf if leaf in layout.free_leaves else None for leaf in range(len(layout.shapes))]
    terms = interactions(program.closed, [None] * before + free + [None] * bool(binding.basis))
    form = make_form(program, bool(symbolic), layout, terms).but(
        basis=binding.basis, spared=binding.spared, smooth=binding.smooth
    )
    rounded = any(constant.dtype == np.float32 for constant in constants)
    return Reading(form, constants, tracer.binding, outputs, columns, unread, specs[0], rounded)


def _layout(model: Model, binding: Binding, given: Given) -> Layout:
    names = tuple(binding.shapes)
    if not names:
        raise InputError(
            f"The model {model} has no parameters to fit. They are its arguments after x; one with "
            "a default, or in *args, is fitted only if start gives it a value."
        )
    check_names(given, names)
    values = given.start_by_name(names) | given.fixed
    templates = {
        name: values.get(name, 0.0) if shape is None else np.zeros(shape)
        for name, shape in binding.shapes.items()
    }
    if set(names) <= set(given.fixed):
        raise InputError("Every parameter is fixed, so there is nothing to fit.")
    return Layout.of(templates, frozenset(given.fixed))


class _Tracer(NamedTuple):
    binding: Binding
    layout: Layout
    outputs: Outputs
    x: Any
    dtype: np.dtype

    def specs(self, count: Any) -> tuple[Any, list[Any], Any]:
        leaves = [jax.ShapeDtypeStruct(shape, self.dtype) for shape in self.layout.shapes]
        domain = None
        if self.binding.basis is not None:
            domain = jax.eval_shape(self.binding.basis.domain, _specs(self.x, 1, self.dtype))
        return _specs(self.x, count, self.dtype), leaves, domain

    def whole(self, count: Any) -> Any:
        def function(x: Any, leaves: list[Any], domain: Any) -> Any:
            prediction = self.binding.function(x, self.layout.named(leaves), domain)
            return self._like_y(prediction, count)

        return function

    def one_row(self, x: Any, leaves: list[Any], domain: Any) -> Any:
        return self.whole(1)(jax.tree.map(lambda leaf: leaf[None], x), leaves, domain)[0]

    def if_rowwise(self) -> Any:
        """The jaxpr for any number of rows, if it shows them to be independent."""
        if not jax.tree.leaves(self.x):
            return None
        (rows,) = jax.export.symbolic_shape("rows")
        try:
            closed = fresh_jaxpr(self.whole(rows), *self.specs(rows))
            if not rows_are_independent(closed, rows):
                return None
            fresh_jaxpr(self.one_row, *self.specs(None))
        except Exception:  # noqa: BLE001 - a true fault is raised again when the rows are traced whole
            return None
        return closed

    def _like_y(self, prediction: Any, count: Any) -> Any:
        if prediction is None:
            raise InputError("The model returns None. It must return its prediction for each row.")
        if isinstance(prediction, tuple | list):
            prediction = jnp.stack(prediction, axis=-1)
        prediction, shape = jnp.asarray(prediction), (count, *self.outputs.shape)
        if prediction.ndim == 0:
            prediction = jnp.broadcast_to(prediction, shape)
        if _squeezed(prediction.shape) != _squeezed(shape):
            raise InputError(
                f"The model gives shape {prediction.shape} but y has shape {shape}. It must return "
                "one prediction for each value of y, with rows on the first axis."
            )
        if (prediction.dtype.kind == "c") != self.outputs.is_complex:
            kinds = ("real", "complex")[:: 1 if self.outputs.is_complex else -1]
            raise InputError(
                f"The model gives {kinds[0]} values but y is {kinds[1]}. Parameters are real: "
                "write a complex one as a + 1j*b, or return the part that y measures."
            )
        if self.outputs.is_complex:
            prediction = jnp.stack([prediction.real, prediction.imag], axis=-1)
        width = math.prod(self.outputs.shape) * (1 + self.outputs.is_complex)
        return prediction.astype(self.dtype).reshape((count, width) if width > 1 else (count,))


def _squeezed(shape: tuple[Any, ...]) -> list[Any]:
    return [length for length in shape if length != 1]


def _specs(x: Any, count: Any, dtype: np.dtype) -> Any:
    """The shapes of `count` rows of x, or of one row without its axis if that is None."""

    def spec(leaf: Any) -> jax.ShapeDtypeStruct:
        kind = np.result_type(dtype, np.complex64) if leaf.dtype.kind == "c" else dtype
        return jax.ShapeDtypeStruct((count,) * (count is not None) + leaf.shape[1:], kind)

    return jax.tree.map(spec, x)


def _usage(closed: Any, x: Any, after: int) -> tuple[tuple[str, ...] | None, dict[int, np.ndarray]]:
    """The columns of a table that the jaxpr reads, and those of a matrix that it does not."""
    jaxpr, _ = opened(closed)
    inputs = jaxpr.invars[:-after][len(jaxpr.invars) - after - len(jax.tree.leaves(x)) :]
    readers = collections.defaultdict(list)
    for eqn in jaxpr.eqns:
        for atom in eqn.invars:
            if not isinstance(atom, Literal):
                readers[atom].append(eqn)
    if isinstance(x, Mapping):
        used = tuple(name for name, var in zip(x, inputs, strict=True) if readers[var])
        return used or tuple(x)[:1], {}
    unread = {}
    for at, (var, leaf) in enumerate(zip(inputs, jax.tree.leaves(x), strict=True)):
        if leaf.ndim == 2 and all(eqn.primitive.name == "slice" for eqn in readers[var]):
            unread[at] = np.ones(leaf.shape[1], bool)
            for eqn in readers[var]:
                unread[at][eqn.params["start_indices"][1] : eqn.params["limit_indices"][1]] = False
    return None, unread


def _with_all_columns(binding: Binding, specs: Columns) -> Binding:
    """The model may look at columns that it does not use, so it is shown blanks in their place."""

    def function(x: Columns, params: dict[str, Any], domain: Any) -> Any:
        count = next(iter(x.values())).shape[0]
        blanks = Columns(
            (name, x[name] if name in x else jnp.zeros((count, *spec.shape[1:]), spec.dtype))
            for name, spec in specs.items()
        )
        return binding.function(blanks, params, domain)

    return binding._replace(function=function)
