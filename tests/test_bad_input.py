"""Every refusal names its cause."""

import math

import jax.numpy as jnp
import numpy as np
import pytest

import jaxlsq
from jaxlsq import FitError, InputError, models

X = np.linspace(0, 4, 10)
Y = np.exp(-X)
TABLE = {"time": X, "dose": Y}


def decay(x, a, k):
    return a * jnp.exp(-k * x)


def at_three(value):
    return np.where(np.arange(10) == 3, value, 1.0)


REFUSED = [
    ({"x": [], "y": []}, "empty"),
    ({"y": None}, "y is missing"),
    ({"x": X[:8]}, "y has 10 rows but x has 8"),
    ({"x": np.ones((2, 10))}, "rows belong on its first axis"),
    ({"y": ["a"] * 10}, "y must hold numbers"),
    ({"x": np.arange(10).astype("datetime64[D]")}, "dates"),
    ({"y": at_three(np.inf)}, "y is infinite in row 3"),
    ({"x": at_three(-np.inf)}, "x is infinite in row 3"),
    ({"y": np.full(10, np.nan)}, "No rows are left"),
    ({"sigma": at_three(0)}, "sigma is zero or negative in row 3"),
    ({"sigma": -1}, "sigma is zero or negative"),
    ({"sigma": np.ones(4)}, r"sigma has shape \(4,\)"),
    ({"weights": at_three(-1)}, "weights is negative in row 3"),
    ({"sigma": 1, "weights": 1}, "not both"),
    ({"start": {"kk": 1}}, "'kk'.*Did you mean 'k'"),
    ({"start": [1, 2, 3]}, "start has 3 values but the model has 2"),
    ({"start": [1, np.nan]}, "start for k is not finite"),
    ({"fixed": {"b": 1}}, "fixed names 'b'"),
    ({"start": None, "fixed": {"a": 1, "k": 1}}, "nothing to fit"),
    ({"bounds": {"k": (2, 3)}}, "start of k, 1, is outside its bounds"),
    ({"bounds": {"k": (3, 2)}}, "bounds of k are crossed"),
    ({"bounds": (0, 1)}, "bounds must be a dict"),
    ({"method": "qrr"}, "Unknown method 'qrr'. Did you mean 'qr'"),
    ({"method": "qr"}, "not linear in k"),
    ({"method": "svd", "loss": "huber"}, "no closed form with loss"),
    ({"method": "trust_region", "epochs": 3}, "epochs applies only"),
    ({"loss": "hubert"}, "Did you mean 'huber'"),
    ({"loss": "poisson", "y": -Y}, "y is outside"),
    ({"loss_scale": 1}, "only to a robust loss"),
    ({"ridge": -1}, "ridge must be a positive"),
    ({"max_steps": 10**20}, "max_steps must be a whole number"),
    ({"dtype": "float16"}, "dtype must be"),
    ({"device": "abacus"}, "no device 'abacus'"),
    ({"x": X[:1], "y": Y[:1]}, r"fewer rows of data \(1\) than parameters to fit \(2\)"),
    ({"model": "a*log(x - k)"}, r"NaN or infinite at the start \(a=1, k=1\).*first in row 0"),
    ({"model": lambda x, a, k: a * np.exp(-k * x)}, "np.exp and math.exp become jnp.exp"),
    ({"model": lambda x, a, k: a * x * math.exp(k)}, "Use jax.numpy"),
    ({"model": lambda x, a, k: a * x if k > 0 else x}, "jnp.where"),
    ({"model": lambda x, a, k: None}, "returns None"),
    ({"model": models.gaussian}, "Call the stock model"),
    ({"model": models.gaussian() + models.lorentzian(), "start": None}, "its own prefix"),
    ({"model": "a*exp(-k*tme)", "x": TABLE, "start": None}, "tme.*time"),
    ({"model": "a*time + dose", "x": TABLE, "start": {"dose": 1}}, "dose.*column"),
    ({"model": "a*__import__('os')"}, "__import__"),
    ({"model": "a*x.real"}, "x.real"),
]


@pytest.mark.parametrize(("change", "message"), REFUSED, ids=[message for _, message in REFUSED])
def test_fit_refuses(change, message):
    with pytest.raises(InputError, match=message):
        jaxlsq.fit(**{"model": decay, "x": X, "y": Y, "start": [1, 1]} | change)


def test_running_out_of_steps_raises_with_the_point_reached():
    with pytest.raises(FitError, match=r"Ran out of steps.*after 2.*max_steps") as raised:
        jaxlsq.fit(decay, X, Y, [5, 4], max_steps=2)
    returned = jaxlsq.fit(decay, X, Y, [5, 4], max_steps=2, check=False)
    assert not returned.converged
    np.testing.assert_array_equal(returned.values, raised.value.fit.values)


@pytest.mark.parametrize(
    ("a", "b", "message"),
    [
        (X, Y, "a must be 2-D"),
        (np.ones((4, 2)), Y, "b has 10 rows but a has 4"),
        (np.ones((0, 2)), [], "empty"),
        (at_three(np.inf)[:, None], Y, "a is infinite in row 3"),
    ],
)
def test_lstsq_refuses(a, b, message):
    with pytest.raises(InputError, match=message):
        jaxlsq.lstsq(a, b)
