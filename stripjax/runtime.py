"""The compilation cache."""

import jax
from platformdirs import user_cache_dir


def cache_compilations() -> None:
    """Keeps compiled programs on disk, unless the user has chosen a place for them already."""
    if jax.config.jax_compilation_cache_dir is None:  # type: ignore[attr-defined]
        jax.config.update("jax_compilation_cache_dir", user_cache_dir("stripjax"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
