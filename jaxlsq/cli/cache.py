"""Keeping compiled programs between commands. This is the only global JAX setting we make."""

import jax
import platformdirs

from jaxlsq.cli.output import tell

MOST_BYTES = 256 << 20


def keep_compiled_programs() -> None:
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
