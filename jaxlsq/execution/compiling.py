"""`jax.jit`, with the options that suit fitting on a CPU. They change only speed and rounding."""

import functools
from collections.abc import Callable
from typing import Any

import jax

from jaxlsq.execution.plan import backend
from jaxlsq.linalg.gram import Sums, sums

_OLDER_EMITTER = "xla_cpu_use_fusion_emitters"
_ALWAYS = {
    # It takes under half the time to compile a solver's many small kernels, and fuses sums.
    _OLDER_EMITTER: False,
    # Blocks are short already, and sums that are cut up or handed to a library do not fuse.
    "xla_disable_hlo_passes": "tree_reduction_rewriter",
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",
    "xla_cpu_prefer_vector_width": 512,
    # The default order wakes other threads for kernels that take less time than that.
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
}
# The other cores have chunks of their own, so waking them only costs time.
_ON_ONE_CORE = {
    "xla_cpu_multi_thread_eigen": False,
    "xla_disable_hlo_passes": "tree_reduction_rewriter,cpu-parallel-task-assigner",
}


def compiled(function: Callable[..., Any], one_core: bool = False) -> Callable[..., Any]:
    """For a function whose first argument is static, called outside any transformation."""
    return _jitted(function, one_core, backend())


@functools.cache
def _jitted(function: Callable[..., Any], one_core: bool, platform: str) -> Callable[..., Any]:
    if platform != "cpu":
        return jax.jit(function, static_argnums=0)
    options = _known(_ALWAYS | _ON_ONE_CORE if one_core else _ALWAYS)

    @functools.wraps(function)
    def tuned(*args: Any) -> Any:
        with sums(Sums.FUSED if _OLDER_EMITTER in options else Sums.SINGLE):
            return function(*args)

    return jax.jit(tuned, static_argnums=0, compiler_options=options)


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
