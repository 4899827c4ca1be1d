"""Settings of the whole process, which only the command may make. Both are there for speed."""

import atexit
import gc
import sys

from jaxlsq.cli.output import tell

MOST_BYTES = 256 << 20
_ALLOCATIONS_BETWEEN_COLLECTIONS = 50_000


def prepare() -> None:
    """Call this before importing anything that imports JAX."""
    if "jax" not in sys.modules:
        _import_without_collecting()
    _keep_compiled_programs()


def _import_without_collecting() -> None:
    """Looking for garbage among JAX's own objects would take a quarter of a small fit's time."""
    gc.disable()
    import jaxlsq.api.comparison  # noqa: F401

    gc.freeze()
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    gc.enable()
    atexit.register(gc.freeze)


def _keep_compiled_programs() -> None:
    import jax
    import platformdirs

    settings = jax.config.values
    if settings["jax_compilation_cache_dir"] or not settings["jax_enable_compilation_cache"]:
        return  # the user's own choice
    folder = platformdirs.user_cache_path("jaxlsq")
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        folder.chmod(0o700)  # the entries are machine code, which nobody else may replace
    except OSError as error:
        tell(f"Warning: compiled programs will not be kept in {folder}: {error.strerror}.")
        return
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_compilation_cache_max_size", MOST_BYTES)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
