"""Joining the other processes of a run, as Slurm, Open MPI or the command's flags describe them."""

import os
import re
import threading
import zlib
from collections import Counter
from typing import NamedTuple

import jax

from stripjax import console
from stripjax.errors import InputError

_EXIT_SECONDS = 10
_LOOPBACK = re.compile(r"(localhost|127\.[\d.]+|\[::1\]):\d+")

joined = False  # once true, the choice stands: it may have been to ignore the launcher


class Launch(NamedTuple):
    """What a launcher says of this process."""

    processes: int
    rank: int
    has_neighbours: bool  # other processes of the run may see this machine's GPUs
    coordinator: str | None  # None leaves it to JAX to find


def _launch() -> Launch | None:
    env = os.environ
    # Open MPI comes first: inside a Slurm job it starts its own daemons with srun.
    if "OMPI_COMM_WORLD_SIZE" in env:
        count, local = int(env["OMPI_COMM_WORLD_SIZE"]), int(env["OMPI_COMM_WORLD_LOCAL_SIZE"])
        coordinator = None
        if count == local:  # JAX finds no address under Open MPI 5, and one machine needs none
            job = env.get("PMIX_NAMESPACE", "")
            coordinator = f"localhost:{61440 + zlib.crc32(job.encode()) % 4096}"
        return Launch(count, int(env["OMPI_COMM_WORLD_RANK"]), local > 1, coordinator)
    # Only srun sets this. Without it a batch script runs one process, whatever it asked for.
    if "SLURM_STEP_NODELIST" in env:
        count = int(env.get("SLURM_STEP_NUM_TASKS") or env["SLURM_NTASKS"])
        machines = int(env.get("SLURM_STEP_NUM_NODES", 1))
        sharing = count > machines and "SLURM_GPUS_PER_TASK" not in env
        return Launch(count, int(env["SLURM_PROCID"]), sharing, None)
    return None


def join(
    coordinator: str | None = None,
    num_processes: int | None = None,
    process_id: int | None = None,
) -> None:
    """Connects to the run's other processes, if there are any, and silences all but the first.

    Args:
        coordinator: HOST:PORT of the first process.
        num_processes: how many there are. 1 ignores the launcher.
        process_id: this one's position, from 0.
    """
    global joined
    launch = _launch()
    if launch:
        coordinator = coordinator or launch.coordinator
        num_processes = launch.processes if num_processes is None else num_processes
        process_id = launch.rank if process_id is None else process_id
    alone = num_processes == 1 or (coordinator, num_processes, process_id) == (None, None, None)
    if not alone and not jax.distributed.is_initialized():
        if num_processes is None or process_id is None or not (coordinator or launch):
            raise InputError("--coordinator, --num-processes and --process-id: give all three")
        _connect(coordinator, num_processes, process_id, launch)
    if len(set(Counter(device.process_index for device in jax.devices()).values())) > 1:
        raise InputError("hosts: each must have the same number of devices")
    console.silent = jax.process_index() > 0
    joined = True


def exit_soon(status: int) -> None:
    """For a process that has failed and is about to exit: ends it even if the others do not.

    JAX would wait five minutes for a host that is dead, or is itself waiting for this one.
    """
    if jax.distributed.is_initialized():
        timer = threading.Timer(_EXIT_SECONDS, os._exit, [status])
        timer.daemon = True
        timer.start()


def _connect(coordinator: str | None, count: int, rank: int, launch: Launch | None) -> None:
    if not 0 <= rank < count:
        raise InputError(f"--process-id: must be from 0 to --num-processes less 1, not {rank}")
    if coordinator and not re.fullmatch(r".+:\d{1,5}", coordinator):
        raise InputError(f"--coordinator: {coordinator!r} is not HOST:PORT")
    # JAX's own handler would swallow SIGTERM, and does not cover Ctrl-C.
    jax.config.update("jax_enable_preemption_service", False)
    private = coordinator and _LOOPBACK.fullmatch(coordinator)
    try:
        jax.distributed.initialize(
            coordinator,
            count,
            rank,
            coordinator_bind_address=coordinator if private else None,
        )
    except ValueError as error:
        raise InputError("--coordinator: the launcher names none; give HOST:PORT") from error
    if "JAX_LOCAL_DEVICE_IDS" not in os.environ:
        jax.config.update("jax_cuda_visible_devices", _gpus(launch))


def _gpus(launch: Launch | None) -> str:
    """A process takes every GPU that it sees, unless it shares them: then it takes one.

    Left to itself, JAX takes the GPU numbered as the process is on its machine. That wastes seven
    GPUs of eight with one task a machine, and finds none under Slurm's `--gpus-per-task=1`.
    """
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if not launch or not launch.has_neighbours or (visible and "," not in visible):
        return "all"
    return os.environ.get("OMPI_COMM_WORLD_LOCAL_RANK") or os.environ["SLURM_LOCALID"]
