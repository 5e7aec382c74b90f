"""XLA's runtime: its settings, its compilation cache, and what its errors mean."""

import os
import re

import jax
from jax.extend.backend import get_compile_options
from platformdirs import user_cache_dir

# Eigen's convolutions are faster than YNNPACK's, whose kernel gradients take twice as long.
# Do not add xla_cpu_prefer_vector_width=512: under JAX 0.10.2 it makes arctan return garbage.
_CPU_FLAG = "--xla_cpu_experimental_ynn_fusion_type=-individual_convolution"
_LAST_WITH_FLAG = (0, 12, 2)  # as far as is known: XLA aborts at a flag that it lacks


def configure() -> None:
    """Turns on the compilation cache and tunes the CPU compiler, below any settings of your own.

    `train` and `Detector.load` call this. XLA reads its flags only once, so a program that uses JAX
    before either should call it first.
    """
    if jax.config.jax_compilation_cache_dir is None:  # type: ignore[attr-defined]
        jax.config.update("jax_compilation_cache_dir", user_cache_dir("stripjax"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
    given = os.environ.get("XLA_FLAGS", "")
    if jax.__version_info__ <= _LAST_WITH_FLAG and not os.path.isfile(given):  # a file of flags
        os.environ["XLA_FLAGS"] = f"{_CPU_FLAG} {given}"
        get_compile_options(1, 1)  # makes XLA read it
        os.environ["XLA_FLAGS"] = given  # for any other XLA, such as TensorFlow's


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def out_of_memory(error: Exception) -> bool:
    return bool(re.match(r"RESOURCE_EXHAUSTED|[A-Z_]+: .*[Oo]ut of memory", str(error), re.DOTALL))


def lost_contact(error: Exception) -> bool:
    broken = re.match(r"[A-Z_]+: .*(Gloo|NCCL)", str(error), re.DOTALL)
    return bool(broken) and jax.process_count() > 1
