"""Two real processes on loopback, and how a process finds its place."""

import json
import shutil
import signal
from collections import Counter

import jax
import numpy as np
import pytest
from helpers import history, outcome, results
from processes import cluster_words, finish, free_port, launch, train_words

from stripjax import InputError, cluster


def on_two_hosts(configs, folder, environments=({}, {})):
    """Each host has one device and is given its own workdir, to show which of them writes."""
    port = free_port()
    return finish(
        *(
            launch(
                train_words(configs[host], folder / f"host{host}") + cluster_words(port, host),
                JAX_NUM_CPU_DEVICES=1,
                **environments[host],
            )
            for host in range(2)
        )
    )


def ours(text):
    return [line for line in text.splitlines() if line and not line.startswith("[Gloo]")]


def slurm(rank, tasks=2, machines=2):
    return {
        "SLURM_JOB_ID": "7",
        "SLURM_STEP_NODELIST": "localhost",
        "SLURM_NTASKS": str(tasks),
        "SLURM_STEP_NUM_NODES": str(machines),
        "SLURM_PROCID": str(rank),
        "SLURM_LOCALID": str(rank % (tasks // machines)),
    }


def test_two_hosts_stop_together_and_end_as_two_devices(brief, undisturbed, tmp_path):
    ended = on_two_hosts([brief] * 2, tmp_path, [{}, {"CUE": "Display.advance 11 SIGTERM"}])
    assert [status for status, _ in ended] == [143, 143], ended
    assert "saved in epoch 2, after step 3 of 8" in ended[0][1]

    brief.parallel, port = "pmap", free_port()
    ended = finish(
        *(
            launch(
                train_words(brief, tmp_path / f"host{host}"),
                JAX_NUM_CPU_DEVICES=1,
                JAX_COORDINATOR_PORT=port,
                JAX_COORDINATOR_BIND_ADDRESS=f"localhost:{port}",
                **slurm(host),
            )
            for host in range(2)
        )
    )
    assert [status for status, _ in ended] == [0, 0], ended
    assert "2 x cpu in 2 hosts" in ended[0][1]
    assert ours(ended[1][1]) == []
    assert not (tmp_path / "host1").exists()
    assert outcome(tmp_path / "host0") == outcome(undisturbed)
    assert results(tmp_path / "host0")["test"] == results(undisturbed)["test"]


def test_each_host_reads_only_its_share(brief, undisturbed, tmp_path):
    splits = shutil.copytree(undisturbed / "splits", tmp_path / "splits")
    val, test = ((splits / f"{name}.txt").read_text().split() for name in ("val", "test"))
    (splits / "val.txt").write_text("\n".join(val := val[:7]))
    (splits / "test.txt").write_text(test[0])  # which leaves the first host nothing to score
    brief.data.pipeline, brief.data.splits = "tfdata", str(splits)
    ended = on_two_hosts([brief] * 2, tmp_path, [{"READS": tmp_path / f"{i}.json"} for i in (0, 1)])
    assert [status for status, _ in ended] == [0, 0], ended
    losses = [[row["loss"] for row in history(w)] for w in (tmp_path / "host0", undisturbed)]
    np.testing.assert_array_equal(*losses)
    assert [results(tmp_path / "host0")[split]["images"] for split in ("val", "test")] == [7, 1]

    reads = [json.loads((tmp_path / f"{host}.json").read_text()) for host in range(2)]
    assert sorted(reads[0][:40] + reads[1][:40]) == [f"{i:02}" for i in range(80)]
    scored = [Counter(name for name in names[40:] if name in val) for names in reads]
    pictured = {doubt["image"] for doubt in results(tmp_path / "host0")["likely_label_errors"]}
    assert set(val[:3]) <= scored[0].keys() <= {*val[:3], *pictured}
    assert sorted(scored[1]) == val[3:]
    half = 32 * 4 * 4  # steps, images a host, and sources an image
    assert half <= len(reads[1]) - 40 - scored[1].total() < 1.1 * half


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("config", "seed: 0 on host 0, but 1 on host 1"),
        ("data", "image 79: '"),
        ("workdir", "would be overwritten"),
    ],
)
def test_one_hosts_bad_input_stops_both_with_one_line(brief, tmp_path, fault, message):
    other = brief.copy_and_resolve_references()
    if fault == "config":
        other.seed = 1
    elif fault == "data":
        other.data.path = str(shutil.copytree(brief.data.path, tmp_path / "data"))
        for path in (tmp_path / "data").glob("79.*"):
            path.unlink()
    else:
        (tmp_path / "host0" / "splits").mkdir(parents=True)
    for status, text in on_two_hosts([brief, other], tmp_path):
        [line] = ours(text)
        assert (status, message in line) == (2, True), text


def test_a_host_that_dies_stops_the_other_and_loses_no_epoch(brief, tmp_path):
    first, second = on_two_hosts([brief] * 2, tmp_path, [{}, {"CUE": "Display.advance 19 SIGKILL"}])
    assert second[0] == -signal.SIGKILL
    assert first[0] == 1
    assert ours(first[1])[-1].startswith("stripjax: lost contact with another host")
    assert len(history(tmp_path / "host0")) == 2


def open_mpi(rank, size, local_size):
    return {
        "OMPI_COMM_WORLD_SIZE": str(size),
        "OMPI_COMM_WORLD_RANK": str(rank),
        "OMPI_COMM_WORLD_LOCAL_SIZE": str(local_size),
        "OMPI_COMM_WORLD_LOCAL_RANK": str(rank % local_size),
    }


@pytest.mark.parametrize(
    ("environment", "flags", "expected"),
    [
        ({}, (), None),
        ({"SLURM_JOB_ID": "7", "SLURM_NTASKS": "8", "SLURM_PROCID": "0"}, (), None),  # no srun
        (slurm(0, 1, 1), (), None),
        (slurm(1), (None, 1), None),
        (slurm(1), (), (2, 1, "all")),
        (slurm(5, 8, 2), (), (8, 5, "1")),
        (slurm(5, 8, 2) | {"CUDA_VISIBLE_DEVICES": "0"}, (), (8, 5, "all")),
        (slurm(3, 4, 2) | {"SLURM_GPUS_PER_TASK": "4"}, (), (4, 3, "all")),
        (slurm(0) | open_mpi(3, 4, 2), (), (4, 3, "1")),
        (open_mpi(1, 2, 1), ("first:1234",), (2, 1, "all")),
        ({}, ("first:1234", 3, 2), (3, 2, "all")),
    ],
)
def test_a_process_finds_its_place_and_its_gpus(monkeypatch, environment, flags, expected):
    calls, settings = [], {}
    monkeypatch.setattr(jax.distributed, "initialize", lambda *args, **_: calls.append(args))
    monkeypatch.setattr(jax.config, "update", settings.__setitem__)
    for key, value in environment.items():
        monkeypatch.setenv(key, value)
    cluster.join(*flags)
    found = (*calls[0][1:], settings["jax_cuda_visible_devices"]) if calls else None
    assert found == expected


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("first:1234",), "give all three"),
        ((None, 2, 0), "give all three"),
        (("first:1234", 2, 2), "--process-id: must be"),
        (("first", 2, 0), "not HOST:PORT"),
    ],
)
def test_incomplete_flags_are_refused(flags, message):
    with pytest.raises(InputError, match=message):
        cluster.join(*flags)


def test_one_process_ignores_the_launcher_all_the_way(command, monkeypatch):
    calls = []
    monkeypatch.setattr(jax.distributed, "initialize", lambda *args, **_: calls.append(args))
    for key, value in slurm(1).items():
        monkeypatch.setenv(key, value)
    status, _, said = command("train", "--config=base", "--num-processes=1")
    assert (status, calls) == (2, [])
    assert "data.path: not set" in said
