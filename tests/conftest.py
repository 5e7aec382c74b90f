"""Two simulated devices, strict broadcasting, a private compilation cache and one tiny run."""

import atexit
import os
import shutil
import tempfile

_CACHE = tempfile.mkdtemp(prefix="stripjax-tests-")
atexit.register(shutil.rmtree, _CACHE, ignore_errors=True)
# In the environment, so that the commands which tests start inherit them.
os.environ.update(
    JAX_PLATFORMS="cpu",
    JAX_NUM_CPU_DEVICES="2",
    JAX_NUMPY_RANK_PROMOTION="raise",
    JAX_COMPILATION_CACHE_DIR=_CACHE,
    JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS="0.1",
)

import jax  # noqa: E402
import pytest  # noqa: E402
from helpers import brief_config, tiny_config  # noqa: E402

import stripjax  # noqa: E402
from stripjax.cli.main import main  # noqa: E402
from stripjax.data.synthetic import write_synthetic  # noqa: E402


@pytest.fixture
def float64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(scope="session")
def steel(tmp_path_factory):
    """A folder of 120 synthetic images. Copy it before changing it."""
    folder = tmp_path_factory.mktemp("data") / "steel"
    write_synthetic(120, folder)
    return folder


@pytest.fixture(scope="session")
def run(steel, tmp_path_factory):
    """The workdir of a finished run on `steel`. Copy it before changing it."""
    workdir = tmp_path_factory.mktemp("runs") / "tiny"
    stripjax.train(tiny_config(steel), workdir)
    return workdir


@pytest.fixture(scope="session")
def undisturbed(tmp_path_factory):
    """The workdir of `brief_config`, trained in one go on the data in `../data`."""
    folder = tmp_path_factory.mktemp("brief")
    stripjax.train(brief_config(folder / "data"), folder / "run")
    return folder / "run"


@pytest.fixture
def brief(undisturbed):
    """The config of `undisturbed`."""
    return brief_config(undisturbed.parent / "data")


@pytest.fixture
def command(capsys):
    """Runs `stripjax` in this process, and returns its exit status, output and errors."""

    def call(*words):
        capsys.readouterr()
        status = main([str(word) for word in words])
        return status, *capsys.readouterr()

    return call
