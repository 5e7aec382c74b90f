"""Process-wide settings that make JAX start and run faster."""

import ctypes
import os
import platform
from importlib.metadata import entry_points

import jax
from platformdirs import user_cache_dir

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8


def cache_compilations() -> None:
    """Keeps compiled programs on disk, unless the user has chosen a place for them already."""
    if jax.config.jax_compilation_cache_dir is None:  # type: ignore[attr-defined]
        jax.config.update("jax_compilation_cache_dir", user_cache_dir("stripjax"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


def reuse_freed_memory() -> None:
    """Tells glibc to keep freed memory, where JAX can only be using the CPU.

    XLA allocates every step's activations afresh, and by default the kernel then maps and zeroes
    each page again. This must come before JAX starts its threads, so it cannot ask for the backend.
    """
    cpu_only = os.environ.get("JAX_PLATFORMS") == "cpu" or not entry_points(group="jax_plugins")
    if cpu_only and platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_ARENA_MAX, 1)  # only the main arena can hold a block over 64 MB
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, -1)
