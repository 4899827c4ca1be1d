"""A stream as rows: cut to size, checked against its first pass, and sampled."""

import dataclasses
import itertools
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import numpy as np

from jaxlsq.api.inputs.arrays import as_array, as_predictors, floating
from jaxlsq.api.inputs.job import Job, rows_of
from jaxlsq.api.inputs.options import Options
from jaxlsq.api.inputs.source import Source
from jaxlsq.errors import InputError
from jaxlsq.execution.borrowed import padded
from jaxlsq.execution.chunked import Chunked
from jaxlsq.execution.plan import plan
from jaxlsq.execution.precision import as_the_caller
from jaxlsq.problem.block import Block

_SAMPLE = 16384
_FIRST_SAMPLE = 2048
_MANY_ROWS = 1 << 40


class Stream:
    """Stands in for the job's `Source`. Its count and sample grow during the first pass."""

    on_host, is_whole, devices = True, False, ()

    def __init__(self, model: Any, chunks: Any, start: Any, options: Options, dtype: np.dtype):
        self._chunks, self._iterator = chunks, _filled(chunks)
        self._first = next(self._iterator, None)
        if self._first is None:
            raise InputError("The stream is empty: there are no rows to fit.")
        x, y, noise = self._first
        if noise and (options.sigma is not None or options.weights is not None):
            raise InputError("Pass sigma or weights as an option or with each chunk, not both.")
        self.job = job = Job(model, x, y, start, options._replace(**noise), dtype)
        if not job.problem.form.rowwise:
            raise InputError(
                "A stream needs a model whose rows are independent. This one's are not: it uses "
                "something like cumsum, x.mean(), x[0] or len(x), which each chunk would change."
            )
        self._template, self._noise_names = job.source, set(noise)
        self._scalar_noise = options.weights if options.sigma is None else options.sigma
        self.is_weighted_stream = job.conventions.weighted
        self._digest: Any = None
        self._sample = jax.tree.map(np.array, job.source.sample(_FIRST_SAMPLE))
        self.count = job.source.count
        job.plan = plan(_MANY_ROWS, (len(job.start) + 1) * job.outputs)
        job.rows = Chunked(self._pieces, self._load, job.plan, dtype)
        job.source = self  # type: ignore[assignment]
        self._dropped: dict[int, int] = {}
        self._begun: Iterator[Any] | None = None

    @property
    def n_dropped(self) -> int:
        return sum(self._dropped.values())

    def hold_if_short(self) -> None:
        """Rows that end within the first piece are fitted as any others in memory."""
        job, pieces = self.job, self._cut()
        first = next(pieces)
        if len(first[1]) == job.plan.capacity:
            self._begun = itertools.chain([first], pieces)
            return
        job.source = source = self._source(first, 0)
        job.plan = plan(source.count, (len(job.start) + 1) * job.outputs)
        job.rows = rows_of(source, job.plan, traced=False)
        job.problem = job.problem._replace(domain=job.domain(job.problem.form))

    def survey(self) -> None:
        """One pass to count and sample the rows."""
        for _ in self._pieces():
            pass
        self.job.problem = self.job.problem._replace(domain=self.domain())

    def domain(self) -> Any:
        basis = self.job.problem.form.basis
        return None if basis is None else basis.domain(self._sample.x)

    def sample(self, size: int) -> Block:
        held = len(self._sample.y)
        chosen = np.sort(np.random.default_rng(0).permutation(held)[:size])
        return jax.tree.map(lambda leaf: leaf[chosen], self._sample)

    def _load(self, piece: tuple[int, Source]) -> Block:
        offset, source = piece
        block = source.load()
        self._dropped[offset] = source.n_dropped
        return block

    def _pieces(self) -> Iterator[tuple[int, Source]]:
        first_pass, offset, digest = self._digest is None, 0, _Digest()
        sampler = _Sampler() if first_pass else None
        self._dropped.clear()
        pieces, self._begun = self._begun or self._cut(), None
        for piece in pieces:
            digest.add(piece)
            if sampler is not None:
                sampler.add(piece)
            yield offset, self._source(piece, offset)
            offset += len(piece[1])
        if sampler is not None:
            self._digest, self.count = digest, offset
            self._sample = self._source(sampler.rows(), None).load()
        elif digest != self._digest:
            raise InputError(
                "The stream gave different data on a later pass. chunks() must start from the "
                "beginning each time, and yield the same rows in the same order."
            )

    def _cut(self) -> Iterator[Any]:
        return _recut(self._arrays(), self.job.plan.capacity, self.job.dtype)

    def _source(self, arrays: Any, offset: int | None) -> Source:
        x, y, noise = arrays
        return self._template.like(
            x, y, noise, lambda row: "a row" if offset is None else f"row {offset + row}"
        )

    def _arrays(self) -> Iterator[tuple[Any, Any, Any]]:
        """Each chunk's x, y and noise. The pass that was begun to see the first one is finished."""
        rest, first, self._first = self._iterator, self._first, None
        model, template = self.job.model, self._template
        for x, y, noise in (
            _filled(self._chunks) if first is None else itertools.chain([first], rest)
        ):
            if set(noise) != self._noise_names:
                raise InputError(
                    "Every chunk must carry the same one of sigma and weights, or none."
                )
            _, x, y = model.adapted(x, y)
            x, y = self.job.reading.select(as_predictors(x)[0]), as_array(y, "y")
            source = template.like(x, y, next(iter(noise.values()), self._scalar_noise), str)
            source.check_lengths()
            shapes = (
                [(leaf.shape[1:], leaf.dtype.kind == "c") for leaf in jax.tree.leaves(s.arrays)]
                for s in (source, template)
            )
            if next(shapes) != next(shapes):
                raise InputError(
                    "A chunk's rows differ in shape or kind from those of the first chunk."
                )
            yield source.arrays[:3]


def _drawn(chunks: Callable[[], Iterable[Any]]) -> Iterator[Any]:
    with as_the_caller():
        iterator = iter(chunks())
    while True:
        with as_the_caller():
            following = list(itertools.islice(iterator, 1))
        if not following:
            return
        yield following.pop()


def _filled(chunks: Callable[[], Iterable[Any]]) -> Iterator[tuple[Any, Any, dict[str, Any]]]:
    """The chunks that have rows, each with its dict of noise."""
    for chunk in _drawn(chunks):
        if not isinstance(chunk, tuple | list) or len(chunk) not in (2, 3):
            raise InputError(
                "Each chunk must be a pair (x, y). For a formula, yield (table, None)."
            )
        x, y, noise = chunk[0], chunk[1], chunk[2] if len(chunk) == 3 else {}
        if not isinstance(noise, dict) or not set(noise) <= {"sigma", "weights"}:
            raise InputError(
                'The third part of a chunk must be {"sigma": ...} or {"weights": ...}.'
            )
        if y is None or np.size(y):
            yield x, y, noise


def _recut(chunks: Iterable[Any], size: int, dtype: np.dtype) -> Iterator[Any]:
    """The same rows, `size` at a time. They are copies, since a reader may refill its buffers."""
    piece, held = None, 0
    for chunk in chunks:
        taken, count = 0, len(chunk[1])
        while taken < count:
            if not held:
                piece = jax.tree.map(
                    lambda a: padded(np.asarray(floating(a[:1], dtype)), size, 1), chunk
                )
            more = min(size - held, count - taken)
            for target, leaf in zip(jax.tree.leaves(piece), jax.tree.leaves(chunk), strict=True):
                target[held : held + more] = leaf[taken : taken + more]
            taken, held = taken + more, (held + more) % size
            if not held:
                yield piece
    if held:
        yield jax.tree.map(lambda leaf: leaf[:held], piece)


@dataclasses.dataclass
class _Digest:
    """Of a pass. y is hashed in order; the far larger x is only summed."""

    ordered: int = 0
    summed: int = 0

    def add(self, arrays: Any) -> None:
        x, y, noise = arrays
        self.ordered = zlib.crc32(y, self.ordered)
        for leaf in jax.tree.leaves((x, noise)):
            bits = leaf.view(f"u{min(leaf.itemsize, 8)}")
            self.summed = (self.summed + int(bits.sum(dtype=np.uint64))) % 2**64


class _Sampler:
    """A uniform random sample of the rows so far, in their order and in bounded memory."""

    def __init__(self) -> None:
        self._random, self._share = np.random.default_rng(0), 1.0
        self._parts: list[Any] = []
        self._held = 0

    def add(self, arrays: Any) -> None:
        expected = self._held + self._share * len(arrays[1])
        if expected > 2 * _SAMPLE:
            kept = _SAMPLE / expected
            self._parts = [self._thinned(self.rows(), kept)] if self._parts else []
            self._share, self._held = self._share * kept, sum(len(y) for _, y, _ in self._parts)
        self._parts.append(self._thinned(arrays, self._share))
        self._held += len(self._parts[-1][1])

    def rows(self) -> Any:
        return jax.tree.map(lambda *parts: np.concatenate(parts), *self._parts)

    def _thinned(self, arrays: Any, share: float) -> Any:
        count = len(arrays[1])
        chosen = np.sort(self._random.choice(count, self._random.binomial(count, share), False))
        return jax.tree.map(lambda leaf: leaf.take(chosen, axis=0), arrays)
