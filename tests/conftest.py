"""Two simulated devices, strict broadcasting, a private compilation cache and a few tiny runs."""

import atexit
import gc
import os
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

if "PYTEST_XDIST_WORKER" not in os.environ:  # workers share the folder of what started them
    os.environ["STRIPJAX_TESTS"] = tempfile.mkdtemp(prefix="stripjax-tests-")
    atexit.register(shutil.rmtree, os.environ["STRIPJAX_TESTS"], ignore_errors=True)
_SHARED = Path(os.environ["STRIPJAX_TESTS"])
# In the environment, so that the commands which tests start inherit them.
os.environ.update(
    JAX_PLATFORMS="cpu",
    JAX_NUM_CPU_DEVICES="2",
    JAX_DISABLE_MOST_OPTIMIZATIONS="1",  # halves the compiling, which is most of the tests' time
    XLA_FLAGS="--xla_cpu_opt_preset=FAST_COMPILE",  # and this takes off a further third
    OMP_NUM_THREADS="1",  # each worker has one core, and PyTorch's idle threads would spin on it
    JAX_NUMPY_RANK_PROMOTION="raise",
    JAX_COMPILATION_CACHE_DIR=str(_SHARED / "cache"),
    TFDS_DATA_DIR=str(_SHARED / "tfds"),
    JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS="0.1",
)
gc.set_threshold(200_000)  # tracing makes objects by the million, and few are garbage

import jax  # noqa: E402
import pytest  # noqa: E402
from filelock import FileLock  # noqa: E402
from helpers import brief_config, fast_config, squares_config, tiny_config, train_small  # noqa: E402
from jax._src import compiler  # noqa: E402

import stripjax  # noqa: E402
from stripjax.cli.main import main  # noqa: E402
from stripjax.data.synthetic import write_synthetic  # noqa: E402
from stripjax.runtime import configure  # noqa: E402

configure()  # whichever test comes first, as in the commands that tests start


@pytest.fixture
def float64():
    with jax.enable_x64(True):
        yield


@contextmanager
def full_optimisation():
    def as_for_users(*args, **kwargs):  # XLA has read its flags, and JAX has no setting for this
        options = usual(*args, **kwargs)
        options.env_option_overrides += [("xla_cpu_opt_preset", "CPU_OPT_PRESET_DEFAULT")]
        return options

    usual = compiler.get_compile_options
    jax.config.update("jax_disable_most_optimizations", False)
    try:
        with mock.patch.object(compiler, "get_compile_options", as_for_users):
            yield
    finally:
        jax.config.update("jax_disable_most_optimizations", True)


@pytest.fixture
def optimised():
    """Compiles as for users: for a test that trains for long, or shares the program of `run`."""
    with full_optimisation():
        yield


def made_once(name, make):
    with FileLock(_SHARED / f"{name}.lock"):
        if not (_SHARED / name).exists():
            make(_SHARED / name)
    return _SHARED / name


@pytest.fixture(scope="session")
def steel():
    """A folder of 120 synthetic images. Copy it before changing it."""
    return made_once("steel", lambda folder: write_synthetic(120, folder))


@pytest.fixture(scope="session")
def run(steel):
    """The workdir of a finished run on `steel`. Copy it before changing it."""
    with full_optimisation():
        return made_once("tiny", lambda workdir: stripjax.train(tiny_config(steel), workdir))


@pytest.fixture(scope="session")
def squares():
    """A folder of 80 plain images. Copy it before changing it."""
    return made_once("squares", squares_config)


@pytest.fixture(scope="session")
def undisturbed(squares):
    """The workdir of `train_small` on `brief`, in one go."""
    return made_once("brief", lambda workdir: train_small(brief_config(squares), workdir))


@pytest.fixture(scope="session")
def fast_run(squares):
    """The workdir of a finished run of `fast_config`."""
    with full_optimisation():
        return made_once("fast", lambda workdir: stripjax.train(fast_config(squares), workdir))


@pytest.fixture
def brief(squares):
    return brief_config(squares)


@pytest.fixture
def command(capsys):
    """Runs `stripjax` in this process, and returns its exit status, output and errors."""

    def call(*words):
        capsys.readouterr()
        status = main([str(word) for word in words])
        return status, *capsys.readouterr()

    return call
