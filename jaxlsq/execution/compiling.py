"""`jax.jit`, with the options that suit fitting on a CPU. They change speed, never results."""

import functools
from collections.abc import Callable
from typing import Any

import jax

from jaxlsq.execution.plan import backend

# The older code generator takes under half the time to compile a solver's many small kernels.
_ALWAYS = {"xla_cpu_use_fusion_emitters": False}
_ON_ONE_CORE = {
    # The other cores have chunks of their own, so waking them only costs time.
    "xla_cpu_multi_thread_eigen": False,
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
    "xla_cpu_experimental_ynn_fusion_type": "",
    "xla_cpu_prefer_vector_width": 512,
}


def compiled(function: Callable[..., Any], one_core: bool = False) -> Callable[..., Any]:
    """For a function whose first argument is static, called outside any transformation."""
    return _jitted(function, one_core, backend())


@functools.cache
def _jitted(function: Callable[..., Any], one_core: bool, platform: str) -> Callable[..., Any]:
    wanted = (_ALWAYS | _ON_ONE_CORE if one_core else _ALWAYS) if platform == "cpu" else {}
    return jax.jit(function, static_argnums=0, compiler_options=_known(wanted))


def _known(options: dict[str, Any]) -> dict[str, Any]:
    """XLA's options come and go between releases, and it refuses one that it lacks."""
    try:
        jax.jit(lambda: None, compiler_options=options).lower().compile()
    except jax.errors.JaxRuntimeError as error:
        rest = {name: value for name, value in options.items() if name not in str(error)}
        if len(rest) == len(options):
            raise
        return _known(rest)
    return options
