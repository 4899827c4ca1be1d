"""`Recursive`: a linear fit that takes its rows as they come, in constant memory."""

import dataclasses
import functools
import json
import numbers
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlsq.api.fitting import announce
from jaxlsq.api.inputs.arrays import as_array, as_predictors
from jaxlsq.api.inputs.job import Job, rows_of
from jaxlsq.api.inputs.options import Options
from jaxlsq.api.inputs.source import Source
from jaxlsq.api.results.evaluation import prepared
from jaxlsq.api.results.result import Description, Fit
from jaxlsq.errors import InputError
from jaxlsq.execution.plan import plan
from jaxlsq.execution.precision import is_traced, working_precision
from jaxlsq.execution.resident import Resident
from jaxlsq.execution.run import run
from jaxlsq.inference.estimate import Conventions, Estimate, estimate
from jaxlsq.linalg.dense import matvec, norm
from jaxlsq.linalg.triangle import Route
from jaxlsq.models import Model, as_model
from jaxlsq.models.prepared import Prepared
from jaxlsq.problem.block import as_real, per_row
from jaxlsq.problem.problem import Problem
from jaxlsq.solvers import recursion
from jaxlsq.solvers.closed_form import ClosedForm
from jaxlsq.solvers.recursion import Memory

_KIND = "jaxlsq recursive fit"
_FORGETFUL = (
    "With forgetting, these are the statistics of the matching weighted fit. They count every row "
    "ever seen, so the standard errors understate how much the estimates wander."
)


@dataclasses.dataclass(frozen=True, eq=False)
class _Setup:
    """What every update shares. `x` and `y` are one blank row, once the shapes are known."""

    model: Model
    forgetting: float
    options: Options
    x: Any = None
    y: Any = None
    assumed: bool = False  # the shapes were not seen
    jobs: dict[np.dtype, Job] = dataclasses.field(default_factory=dict, init=False)

    def job(self, dtype: np.dtype) -> Job:
        job = self.jobs.get(dtype)
        if job is None:
            job = Job(Prepared(self.model), self.x, self.y, None, self.options, dtype)
            _require_recursive(job.problem)
            # Inside a transformation, the model may close over values that do not outlive it.
            if not job.traced:
                self.jobs[dtype] = job
        return job


@jax.tree_util.register_pytree_node_class
class Recursive:
    """Recursive least squares, for a model that is linear in its parameters. An immutable pytree.

    Args:
        model: Anything that `fit` takes.
        forgetting: Each new row, missing or not, multiplies the weights of all before it by this.
        fixed: Such as `{"c": 0.0}`.
        noise_scale: "known" takes the weights as `1 / sigma**2`; "estimated" is the default.
    """

    __slots__ = ("_dropped", "_memory", "_setup")
    _setup: _Setup

    def __init__(
        self,
        model: Any,
        forgetting: float = 1.0,
        *,
        fixed: Any = None,
        noise_scale: str | None = None,
    ) -> None:
        if not (isinstance(forgetting, numbers.Real) and 0 < float(forgetting) <= 1):
            raise InputError(f"forgetting must be above 0 and at most 1, not {forgetting!r}.")
        options = Options.of(fixed=fixed and dict(fixed), noise_scale=noise_scale)
        self._setup = _Setup(as_model(model), float(forgetting), options)
        self._memory: Any = None
        self._dropped: Any = np.int32(0)

    def update(self, x: Any, y: Any = None, weights: Any = None) -> "Recursive":
        """The fit with one more row, or many more, the oldest first."""
        with working_precision() as dtype:
            return self._absorbed(*self._read(x, y, weights, dtype))

    def track(self, x: Any, y: Any = None, weights: Any = None) -> tuple["Recursive", Any]:
        """`update`, and a dict of the parameters after each row; NaN until all are determined."""
        with working_precision() as dtype:
            setup, memory, source = self._read(x, y, weights, dtype)
            problem, block, count = setup.job(dtype).problem, source.load(), source.count
            # Lengths are rounded up to a few sizes, so that a new one seldom compiles.
            step = 1 << max(count.bit_length() - 3, 5)
            capacity = -(-count // step) * step
            padded = source.on_host and not is_traced()
            rows = Resident.padded(block, capacity, capacity) if padded else Resident.whole(block)
            values = run(_tracked, rows, problem, memory, dtype.type(setup.forgetting))[:count]
            layout = problem.form.layout
            path = zip(layout.free_names, layout.split(values, layout.free_leaves), strict=True)
            return self._absorbed(setup, memory, source), dict(path)

    @property
    def fit(self) -> Fit:
        """The fit to every row so far. It holds no data, and so no residuals."""
        setup, traced = self._setup, is_traced()
        if self._memory is None or not (traced or np.any(self._memory.y.count)):
            raise InputError("There are no rows to fit yet. Call update(x, y) first.")
        with working_precision() as dtype:
            job, memory = setup.job(dtype), _cast(self._memory, dtype)
            rules = job.conventions
            found, domain = run(_estimated, memory, job.problem, rules)
        weighted = setup.forgetting < 1 or rules.known_noise
        weighted = weighted or not (traced or np.array_equal(memory.y.count, memory.y.weight))
        description = Description(
            setup.model,
            job.reading._replace(constants=[]),
            "recursive",
            dataclasses.replace(rules, weighted=weighted),
        )
        result = Fit(description, found, job.problem._replace(domain=domain), self._dropped)
        if not traced:
            announce(result, setup.options)
        notes = (_FORGETFUL,) * (setup.forgetting < 1)
        return dataclasses.replace(
            result, description=dataclasses.replace(description, notes=notes)
        )

    def save(self, path: Any) -> None:
        """Write the state as JSON, for `Recursive.load`."""
        from jaxlsq.api.storage import files, saved_values

        setup, array = self._setup, saved_values.encode_array
        if self._memory is None:
            raise InputError("There is nothing to save yet. Call update(x, y) first.")
        with working_precision() as dtype:
            names = setup.job(dtype).problem.form.layout.names
        document = {
            "kind": _KIND,
            "format": 1,
            "model": saved_values.encode_model(setup.model),
            "names": names,
            "forgetting": setup.forgetting,
            "noise_scale": setup.options.noise_scale,
            "fixed": saved_values.encode_tree(setup.options.fixed, array),
            "row": saved_values.encode_tree((setup.x, setup.y), lambda a: [a.shape, a.dtype.kind]),
            "state": [array(leaf) for leaf in jax.tree.leaves(self)],
        }
        files.write_atomically(path, json.dumps(document, allow_nan=False) + "\n")

    @staticmethod
    def load(path: Any, model: Any = None) -> "Recursive":
        """Resume from a file. Pass the model again if it is, or includes, a function."""
        from jaxlsq.api.storage import saved_values

        try:
            with open(path, "rb") as file:
                saved = json.load(file)
            if (saved["kind"], saved["format"]) != (_KIND, 1):
                raise ValueError(f"it is a {saved['kind']} in format {saved['format']}")
            if model is None or not saved_values.holds_code(saved["model"]):
                model = saved_values.decode_model(saved["model"])
            fixed = saved_values.decode_tree(saved["fixed"], saved_values.decode_array)
            row = saved_values.decode_tree(saved["row"], lambda spec: _blank(*spec))
            fresh = Recursive(
                model, saved["forgetting"], fixed=fixed, noise_scale=saved["noise_scale"]
            )
            with working_precision() as dtype:
                setup, memory = _started(fresh._setup, dtype, x=row[0], y=row[1])
                if list(setup.job(dtype).problem.form.layout.names) != saved["names"]:
                    raise ValueError(f"its parameters are {', '.join(saved['names'])}")
            tree = jax.tree.structure((memory, 0))
            state = tree.unflatten(map(saved_values.decode_array, saved["state"]))
        except (OSError, LookupError, TypeError, ValueError) as error:
            raise InputError(f"{path} cannot be resumed: {error}") from None
        return Recursive.tree_unflatten(setup, state)

    def __repr__(self) -> str:
        return f"Recursive({self._setup.model}, forgetting={self._setup.forgetting})"

    def tree_flatten(self) -> tuple[tuple[Any, Any], _Setup]:
        setup, memory = self._setup, self._memory
        if setup.y is None:
            # `lax.scan` needs the shapes of its carry before it shows a row.
            setup, memory = _assuming_scalars(setup)
        return (memory, self._dropped), setup

    @classmethod
    def tree_unflatten(cls, setup: _Setup, children: tuple[Any, Any]) -> "Recursive":
        made = object.__new__(cls)
        made._setup, (made._memory, made._dropped) = setup, children
        return made

    def _read(self, x: Any, y: Any, weights: Any, dtype: np.dtype) -> tuple[_Setup, Memory, Source]:
        setup, memory = self._setup, self._memory
        model, x, y = setup.model.adapted(x, y)
        if y is None:
            raise InputError("y is missing. Pass the values to fit as the second argument.")
        y = as_array(y, "y")
        if setup.y is None:
            x = as_predictors(x)[0]
            rows = jax.tree.map(
                lambda a: _blank((1, *a.shape[bool(y.ndim) :]), a.dtype.kind), (x, y)
            )
            setup, memory = _started(setup, dtype, model=model, x=rows[0], y=rows[1])
        reading = setup.job(dtype).reading
        try:
            x, single = prepared(reading, x, dtype)
            y = y[None] if single and y.shape == setup.y.shape[1:] else y
            if y.ndim == 0 or (y.shape[1:], y.dtype.kind == "c") != reading.outputs:
                raise InputError(f"y must have a row like {setup.y[0]} for each row of x.")
        except InputError as error:
            hint = " Update once with a real row before a scan or jit, to settle the shapes."
            raise InputError(f"{error}{hint * setup.assumed}") from None
        source = Source(x, y, None, weights, dtype)
        source.restrict(x, reading.unread, True)
        source.check_lengths()
        return setup, _cast(memory, dtype), source

    def _absorbed(self, setup: _Setup, memory: Memory, source: Source) -> "Recursive":
        dtype, count, job = source.dtype, source.count, setup.job(source.dtype)
        if setup.forgetting < 1 and count > 1:
            # A weight must not underflow to zero, which would take its row out of the count.
            ages = np.arange(count - 1, -1, -1)
            fading = np.maximum(setup.forgetting**ages, float(np.finfo(dtype).tiny) ** 0.9)
            given = source.noise
            weights = fading if given is None else given * per_row(fading, given)
            source = Source(source.x, source.y, None, weights, dtype)
            source.restrict(source.x, job.reading.unread, True)
        sizes = plan(count, (len(job.start) + 1) * job.outputs)
        rows = rows_of(source, sizes, is_traced())
        memory = run(
            recursion.absorbed, rows, job.problem, memory, dtype.type(setup.forgetting**count)
        )
        dropped = (self._dropped + source.n_dropped).astype(np.int32)
        return Recursive.tree_unflatten(setup, (memory, dropped))


def _started(setup: _Setup, dtype: np.dtype, **changes: Any) -> tuple[_Setup, Memory]:
    setup = dataclasses.replace(setup, **changes)
    return setup, Memory.blank(setup.job(dtype).problem, np.zeros_like(as_real(setup.y)[0]))


@functools.lru_cache(maxsize=64)
def _assuming_scalars(setup: _Setup) -> tuple[_Setup, Memory]:
    try:
        with working_precision() as dtype:
            return _started(setup, dtype, x=np.zeros(1), y=np.zeros(1), assumed=True)
    except (InputError, IndexError, TypeError) as error:
        raise InputError(
            f"Unless x and y are single numbers, update once before a scan or jit. {error}"
        ) from error


def _blank(shape: Any, kind: str) -> np.ndarray:
    return np.zeros(shape, complex if kind == "c" else float)


def _cast(memory: Memory, dtype: np.dtype) -> Memory:
    """State may come from a transformation that ran in another precision."""
    if (
        memory.weighted.matrix.dtype == dtype
        and isinstance(memory.weighted.matrix, np.ndarray) != is_traced()
    ):
        return memory
    convert = jnp.array if is_traced() else np.array
    return jax.tree.map(lambda leaf: convert(leaf, dtype), memory)


def _require_recursive(problem: Problem) -> None:
    form = problem.form
    if not form.is_linear:
        raise InputError(
            "Recursive needs a model that is linear in its parameters, but this one is not linear "
            f"in {', '.join(form.layout.names_of(~form.linear))}. Hold those with fixed=."
        )
    if not form.rowwise:
        raise InputError("Recursive needs a model whose prediction for a row uses only that row.")


def _tracked(rows: Resident, problem: Problem, memory: Memory, forgetting: Any) -> Any:
    return recursion.estimates(rows.block(0), problem, memory, forgetting)


def _estimated(memory: Memory, problem: Problem, rules: Conventions) -> tuple[Estimate, Any]:
    problem, matrix = recursion.placed(problem, memory.place), memory.unweighted.matrix
    rows: Any = recursion.Remembered(memory)
    solution = ClosedForm(Route.SVD, refine=False)(rows, problem, jnp.zeros_like(matrix[0, 1:]))
    found = estimate(rows, problem, solution, rules)
    residuals = matrix[:, -1] - matvec(matrix[:, :-1], found.theta)
    return found._replace(rmse=norm(residuals) / found.count**0.5), problem.domain
