"""Data that is never in memory at once gives the answer that it would in memory."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxlsq
from jaxlsq import InputError, models
from jaxlsq.api.inputs import stream_source
from tests.reference import digits

RANDOM = np.random.default_rng(0)
X = np.sort(RANDOM.uniform(0, 5, 150_001))
Y = 3 * np.exp(-0.7 * X) + 1 + 0.05 * RANDOM.normal(size=len(X))
Y[[0, 70_000]] = np.nan


def decay(x, a, k, c):
    return a * jnp.exp(-k * x) + c


class Chunks:
    """Of uneven sizes, one of them empty."""

    def __init__(self, x=X, y=Y, **noise):
        self.x, self.y, self.noise, self.passes = x, y, noise, 0

    def __call__(self):
        self.passes += 1
        ends = [0, 3000, 3000, 3007, 100_000, len(self.y)]
        for rows in map(slice, ends, ends[1:]):
            yield self.x[rows], self.y[rows], {n: v[rows] for n, v in self.noise.items()}


@pytest.fixture
def short_pieces(monkeypatch):
    """So that these rows make several, as those of a stream too long for memory do."""
    monkeypatch.setattr(stream_source, "_MANY_ROWS", 1 << 19)


def assert_same(streamed, whole):
    assert digits(streamed.values, whole.values) >= 9
    assert digits([streamed.rss, streamed.rmse], [whole.rss, whole.rmse]) >= 9
    # An iterative fit's errors come from the last point evaluated, one tiny step from its answer.
    assert digits(streamed.errors, whole.errors) >= (8 if whole.method == "trust_region" else 9)
    assert (streamed.n_rows, streamed.n_dropped) == (whole.n_rows, whole.n_dropped)


@pytest.mark.usefixtures("short_pieces")
def test_a_well_conditioned_linear_model_takes_one_pass():
    x = np.random.default_rng(1).normal(size=(len(Y), 3))
    y = Y + x @ [1, 2, 3]
    chunks = Chunks(x, y, sigma=1 + X)
    fit = jaxlsq.fit_stream(models.linear(), chunks)
    assert chunks.passes == 1
    assert_same(fit, jaxlsq.fit(models.linear(), x, y, sigma=1 + X))


@pytest.mark.usefixtures("short_pieces")
def test_a_polynomial_on_sorted_years_outgrows_its_first_chunk():
    model = models.polynomial(6)
    assert_same(jaxlsq.fit_stream(model, Chunks(2000 + X)), jaxlsq.fit(model, 2000 + X, Y))


@pytest.mark.parametrize("rows", [83, 20_000])
def test_a_short_stream_is_read_once_however_it_is_conditioned(rows):
    x, y, model = 2000 + X[:: len(X) // rows][:rows], Y[:rows], models.polynomial(6)
    passes = []

    def chunks():
        passes.append(1)
        return zip(np.array_split(x, 5), np.array_split(y, 5), strict=True)

    assert_same(jaxlsq.fit_stream(model, chunks), jaxlsq.fit(model, x, y))
    assert len(passes) == 1


def test_a_nonlinear_model_needs_no_start():
    assert_same(jaxlsq.fit_stream(decay, Chunks()), jaxlsq.fit(decay, X, Y, [2, 1, 1]))


def test_minibatches_come_within_a_standard_error():
    model = models.polynomial(1)
    order = np.random.default_rng(0).permutation(len(X))
    fit = jaxlsq.fit_stream(model, Chunks(X[order], Y[order]), batch_size=512)
    right = jaxlsq.fit(model, X, Y)
    assert np.all(np.abs(fit.values - right.values) < right.errors)


@pytest.mark.usefixtures("short_pieces")
def test_a_reader_may_reuse_its_buffers():
    def chunks():
        x, y = np.empty((2, 10_000))
        for at in range(0, 150_000, 10_000):
            x[:], y[:] = X[at : at + 10_000], Y[at : at + 10_000]
            yield x, y

    model = models.polynomial(1)
    assert_same(jaxlsq.fit_stream(model, chunks), jaxlsq.fit(model, X[:-1], Y[:-1]))


@pytest.mark.usefixtures("short_pieces")
def test_a_formula_keeps_the_first_chunks_encoding():
    pytest.importorskip("formulaic")
    table = {"y": Y, "x": X, "side": np.where(np.arange(len(X)) % 3, "left", "right")}

    def chunks():
        for rows in (slice(0, 50_000), slice(50_000, None)):
            yield {name: column[rows] for name, column in table.items()}, None

    assert_same(jaxlsq.fit_stream("y ~ x + side", chunks), jaxlsq.fit("y ~ x + side", table))


def test_memory_mapped_arrays(tmp_path):
    np.save(tmp_path / "both.npy", np.stack([X, Y], axis=1))
    x, y = np.load(tmp_path / "both.npy", mmap_mode="r").T
    assert_same(jaxlsq.fit(decay, x, y, [2, 1, 1]), jaxlsq.fit(decay, X, Y, [2, 1, 1]))


def test_a_stream_that_changes_is_an_error():
    spent = iter([(X, Y)])
    for chunks in (lambda: [(X, Y + RANDOM.normal(size=len(Y)))], lambda: spent):
        with pytest.raises(InputError, match="different data on a later pass"):
            jaxlsq.fit_stream(decay, chunks, [2, 1, 1])


@pytest.mark.parametrize(
    ("model", "chunks", "words"),
    [
        (lambda x, a: a * jnp.cumsum(x), Chunks(), "rows are independent"),
        (decay, iter([]), "must be a function"),
        (decay, list, "empty"),
        (decay, lambda: [X], "must be a pair"),
        (decay, lambda: [(X, Y), (X[:5], Y[:4])], "4 rows but x has 5"),
        (decay, lambda: [(X, Y), (X, Y, {"sigma": 1.0})], "Every chunk"),
        (decay, lambda: [(X, Y), ([1.0, 2.0], [1.0, np.inf])], "row 150002"),
    ],
)
def test_bad_streams_name_the_cause(model, chunks, words):
    with pytest.raises(InputError, match=words):
        jaxlsq.fit_stream(model, chunks)


def test_a_readers_own_arrays_are_on_jaxs_devices():
    made = []

    def chunks():
        made.append(jnp.asarray(X[1:100]))
        yield made[0], Y[1:100]

    jaxlsq.fit_stream(models.polynomial(1), chunks)
    assert made[0].devices() == {jax.devices()[0]}
