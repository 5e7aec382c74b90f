"""XLA's runtime: its compilation cache, and what its errors mean."""

import re

import jax
from platformdirs import user_cache_dir


def cache_compilations() -> None:
    """Keeps compiled programs on disk, unless the user has chosen a place for them already."""
    if jax.config.jax_compilation_cache_dir is None:  # type: ignore[attr-defined]
        jax.config.update("jax_compilation_cache_dir", user_cache_dir("stripjax"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


def out_of_memory(error: Exception) -> bool:
    return bool(re.match(r"RESOURCE_EXHAUSTED|[A-Z_]+: .*[Oo]ut of memory", str(error), re.DOTALL))


def lost_contact(error: Exception) -> bool:
    broken = re.match(r"[A-Z_]+: .*(Gloo|NCCL)", str(error), re.DOTALL)
    return bool(broken) and jax.process_count() > 1
