"""Block and chunk sizes: the one place where they are decided for each backend."""

import functools
from typing import NamedTuple

import jax

from jaxlsq.execution.precision import chosen_devices

_SMALLEST_CAPACITY = 32
_ONE_BLOCK = 1024


class Plan(NamedTuple):
    block: int  # rows that are reduced at once
    capacity: int  # rows that one compiled call is shaped for
    chunked: bool  # whether the rows need more than one call


class Batching(NamedTuple):
    width: int  # fits that run in lockstep
    size: int  # fits that one compiled call is shaped for


def plan(rows: int, width: int) -> Plan:
    """`width` is the number of values that each row adds to `[J | r]`."""
    return _plan(max(_power_of_two(rows), _SMALLEST_CAPACITY), width, is_accelerated())


@functools.lru_cache(maxsize=1024)
def _plan(rows: int, width: int, accelerated: bool) -> Plan:
    # Row counts are rounded up to a few capacities, so that a new length seldom compiles.
    if rows <= _ONE_BLOCK:
        return Plan(rows, rows, False)
    if accelerated:
        block = min(rows, max(_power_of_two(2**23 // width), _ONE_BLOCK))
        return Plan(block, min(rows, 4 * block), rows > 4 * block)
    # A narrow block stays in the L1 cache, and under the size at which BLAS wakes its threads.
    block = min(_power_of_two(4608 // width), _ONE_BLOCK) if width <= 48 else 512
    block = max(block, _power_of_two(width))
    resident = max(_power_of_two(2**19 // width), 8 * block)
    if rows <= resident:
        capacity = min(size for size in (resident // 16, resident // 4, resident) if size >= rows)
        return Plan(block, capacity, False)
    chunk = min(max(rows // 8, resident // 4), 2 * resident)
    return Plan(block, max(chunk, 2 * block), True)


def rows_evaluated(rows: int, parameters: int) -> int:
    """How many to predict in one call. Padding is computed too, so there are more sizes."""
    most = _power_of_two((2**23 if is_accelerated() else 2**17) // parameters)
    return min(max(_power_of_two(rows), 256), most)


def backend() -> str:
    devices = chosen_devices()
    device = devices[0] if devices else jax.config.jax_default_device  # type: ignore[attr-defined]
    return getattr(device, "platform", device) or jax.default_backend()


def is_accelerated() -> bool:
    return backend() != "cpu"


def _power_of_two(at_least: int) -> int:
    return 1 << max(at_least - 1, 0).bit_length()


def batching(fits: int, values: int, lockstep: bool) -> Batching:
    """`values` is the number of entries in each fit's `[J | r]`."""
    on_cpu = not is_accelerated()
    if on_cpu and not lockstep:
        return Batching(1, min(_power_of_two(2**19 // values), 16))
    width = _power_of_two((2**14 if on_cpu else 2**25) // values)
    width = min(width, max(_power_of_two(fits), 8))
    return Batching(width, width * 32 if on_cpu and fits > 4 * width else width)
