"""`jax.jit`, with the options that suit fitting on a CPU. They change only speed and rounding."""

import functools
import gc
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

from jaxlsq.execution.plan import backend
from jaxlsq.execution.workers import cores
from jaxlsq.linalg.gram import Sums, sums

_MAPS = Path("/proc/self/maps")
_MOST_MAPS = 50_000  # Linux allows a process 65,530 by default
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


def compiled(function: Callable[..., Any], one_core: bool = False) -> Any:
    """For a function whose first argument is static, called outside any transformation."""
    return _jitted(function, one_core, backend())


@functools.cache
def _jitted(function: Callable[..., Any], one_core: bool, platform: str) -> Callable[..., Any]:
    if platform != "cpu":
        return jax.jit(function, static_argnums=0)
    # Code is generated in 32 parts by default, which only pays with as many cores.
    options = _ALWAYS | {"xla_cpu_parallel_codegen_split_count": cores()}
    options = _known(options | _ON_ONE_CORE if one_core else options)

    @functools.wraps(function)
    def tuned(*args: Any) -> Any:
        _make_room()
        with sums(Sums.FUSED if _OLDER_EMITTER in options else Sums.SINGLE):
            return function(*args)

    return jax.jit(tuned, static_argnums=0, compiler_options=options)


def _make_room() -> None:
    """Each compiled program holds a hundred or more memory maps, and XLA crashes without one."""
    if _MAPS.exists() and _MAPS.read_bytes().count(b"\n") > _MOST_MAPS:
        jax.clear_caches()
        gc.collect()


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
