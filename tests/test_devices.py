"""Several devices and hosts, float32, and what can be shown of the GPU without one."""

import ipaddress
import json
import os
import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxlsq
from jaxlsq import InputError, models
from jaxlsq.execution import plan
from tests import two_processes
from tests.reference import digits
from tests.two_processes import decay

RANDOM = np.random.default_rng(0)
X = RANDOM.uniform(0, 5, 100_000)
Y = 3 * np.exp(-0.7 * X) + 1 + 0.05 * RANDOM.normal(size=len(X))
Y[[3, 90_000]] = np.nan
MODELS = {"linear": (models.polynomial(3), None), "nonlinear": (decay, [2, 1, 1])}
each_model = pytest.mark.parametrize(("model", "start"), MODELS.values(), ids=MODELS)


def assert_same(fit, right, least=9):
    assert digits(fit.values, right.values) >= least
    assert digits(fit.errors, right.errors) >= least - 1
    assert (fit.n_rows, fit.n_dropped) == (right.n_rows, right.n_dropped)


@each_model
def test_sharded_arrays_stay_where_they_are(model, start):
    mesh = jax.make_mesh((4,), ("data",), devices=jax.devices("cpu"))
    with jax.enable_x64(True):
        x, y = jax.device_put((X, Y), jax.NamedSharding(mesh, jax.P("data")))
    fit = jaxlsq.fit(model, x, y, start)
    assert_same(fit, jaxlsq.fit(model, X, Y, start))
    placed = fit.job().rows.data.y.addressable_shards
    assert [(s.device, s.index) for s in placed] == [
        (s.device, s.index) for s in y.addressable_shards
    ]


def test_fits_are_split_over_devices():
    y = Y[100:90_000].reshape(-1, 100)
    x = X[100:90_000].reshape(y.shape)
    fits = jaxlsq.fit_many(decay, x, y, [2, 1, 1], device=jax.devices("cpu"))
    assert digits(fits.values, jaxlsq.fit_many(decay, x, y, [2, 1, 1]).values) >= 9


def test_compare_checks_one_device_against_another():
    devices = [jax.devices("cpu")[1], jax.devices()[0]]
    check = jaxlsq.compare(models.polynomial(1), X[:50], Y[:50], methods=["qr"], devices=devices)
    assert check.agree
    assert len(check.fits) == 2


def test_an_absent_device_is_named():
    with pytest.raises(InputError, match="no device 'tpu'"):
        jaxlsq.fit(decay, X, Y, device="tpu")


@each_model
def test_float32_keeps_most_of_its_digits(model, start):
    fit = jaxlsq.fit(model, X, Y, start, dtype="float32")
    assert fit.values.dtype == np.float32
    assert_same(fit, jaxlsq.fit(model, X, Y, start), least=5)


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    """The GPU's blocks and routes, with JAX arrays kept on their device."""

    def switch():
        monkeypatch.setattr(plan, "is_accelerated", lambda: True)
        monkeypatch.setattr("jaxlsq.api.inputs.arrays._on_host", lambda array: False)

    return switch


@each_model
@pytest.mark.parametrize("resident", [False, True], ids=["host data", "device data"])
def test_the_gpus_blocks_and_routes_give_the_same_fit(model, start, resident, as_on_a_gpu):
    right = jaxlsq.fit(model, X, Y, start)
    as_on_a_gpu()
    with jax.enable_x64(True):
        data = jax.device_put((X, Y)) if resident else (X, Y)
    fit = jaxlsq.fit(model, *data, start)
    assert fit.job().plan.block > 10 * right.job().plan.block
    assert fit.job().source.on_host is not resident
    assert_same(fit, right)


def test_the_gpus_batches_give_the_same_fits(as_on_a_gpu):
    x, y = X[:30_000].reshape(-1, 100), Y[:30_000].reshape(-1, 100)
    right = jaxlsq.fit_many(decay, x, y, [2, 1, 1])
    as_on_a_gpu()
    with jax.enable_x64(True):
        data = jax.device_put((x, y))
    assert digits(jaxlsq.fit_many(decay, *data, [2, 1, 1]).values, right.values) >= 7


def test_every_program_lowers_for_cuda_without_the_host(as_on_a_gpu, monkeypatch):
    calls = []

    def lowered(function, one_core=False):
        program = jax.jit(function, static_argnums=0)

        def call(static, *args):
            leaves, tree = jax.tree.flatten(args)
            flat = jax.jit(lambda *a: jax.tree.leaves(program(static, *tree.unflatten(a))))
            text = flat.trace(*leaves).lower(lowering_platforms=("cuda",)).as_text()
            calls.append(set(re.findall(r"custom_call @([\w.]+)", text)))
            return program(static, *args)

        return call

    as_on_a_gpu()
    monkeypatch.setattr("jaxlsq.execution.run.compiled", lowered)
    jaxlsq.fit(models.polynomial(3), X, Y)
    jaxlsq.fit(decay, X[:100], Y[:100])
    jaxlsq.fit(decay, X[:100], Y[:100], [2, 1, 1], method="gradient")
    jaxlsq.fit_many(decay, X[:50], np.stack([Y[:50]] * 3), [2, 1, 1])
    jaxlsq.lstsq(np.vander(X, 3), Y, method="svd")
    targets = set().union(*calls)
    assert len(calls) >= 6
    assert targets
    assert all(target.startswith(("cu", "__cu")) for target in targets), targets


def name_is_loopback():
    try:
        addresses = socket.getaddrinfo(socket.gethostname(), None)
    except socket.gaierror:
        return False
    return all(ipaddress.ip_address(found[4][0]).is_loopback for found in addresses)


@pytest.mark.parametrize("fate", ["lives", "dies"])
def test_two_processes(fate):
    # Gloo listens wherever the host's name points, whatever address it is given.
    isolated = []
    if not name_is_loopback():
        isolated = ["unshare", "--user", "--map-root-user", "--net", "--uts"]
        isolated += ["sh", "-c", 'ip link set lo up && hostname localhost && exec "$@"', "sh"]
        if (
            not shutil.which("unshare")
            or subprocess.run([*isolated, "true"], check=False).returncode
        ):
            pytest.skip("the host's name is not loopback, and there is no network namespace")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    member = f'timeout -s KILL 200 "$0" -m tests.two_processes {address}'
    both = subprocess.run(
        [
            *isolated,
            "sh",
            "-c",
            f"{member} 1 {fate} & {member} 0 {fate}; s=$?; wait; exit $s",
            sys.executable,
        ],
        cwd=Path(__file__).parents[1],
        env=os.environ | {"JAX_PLATFORMS": "cpu"},
        capture_output=True,
        text=True,
        check=False,
    )
    printed = [json.loads(line) for line in both.stdout.splitlines() if line.startswith("[[")]
    assert len(printed) == 2, both.stderr
    assert printed[0] == printed[1]
    for found, right in zip(
        printed[0], two_processes.answers(two_processes.X, two_processes.Y), strict=True
    ):
        assert digits(found, right) >= 9
    killed_at_the_deadline = 137
    assert both.returncode != killed_at_the_deadline
    assert (both.returncode != 0) is (fate == "dies"), both.stderr
