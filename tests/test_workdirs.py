"""What a workdir refuses, and training a finished run further."""

import shutil

import numpy as np
import pytest
from filelock import FileLock
from helpers import Small, history, noise, results, snapshot, square, write_labelled
from PIL import Image
from safetensors.numpy import load_file

import stripjax
from stripjax import Detector, InputError


def test_a_finished_run_is_left_alone(undisturbed, brief):
    before = snapshot(undisturbed)
    assert stripjax.train(brief, undisturbed) == results(undisturbed)
    assert snapshot(undisturbed) == before


def test_a_deleted_model_comes_back_from_the_checkpoint(undisturbed, brief, tmp_path):
    workdir = shutil.copytree(undisturbed, tmp_path / "run")
    (workdir / "model.safetensors").unlink()
    assert stripjax.train(brief, workdir)["test"] == results(undisturbed)["test"]
    assert len({(each / "model.safetensors").read_bytes() for each in (workdir, undisturbed)}) == 1


def test_another_config_module_or_process_is_refused(undisturbed, brief):
    before = snapshot(undisturbed)
    lock = FileLock(undisturbed / ".stripjax" / "lock")
    with lock, pytest.raises(InputError, match="another process"):
        stripjax.train(brief, undisturbed)
    with pytest.raises(InputError, match=r"another module \(was the config's, now Small"):
        stripjax.train(brief, undisturbed, model=Small(2))
    brief.seed, brief.epochs = 1, 9
    with pytest.raises(InputError, match=r"epochs was 4, now 9; seed was 0, now 1.*init_from"):
        stripjax.train(brief, undisturbed)
    assert snapshot(undisturbed) == before


def replace_in(path, old, new):
    path.write_text(path.read_text().replace(old, new))


CHANGES = {
    "labels changed: 07": lambda data: replace_in(data / "07.xml", "</xmin>", ".5</xmin>"),
    "pixels changed: 11": lambda data: Image.fromarray(noise(0, 64, 64)).save(data / "11.png"),
    "added: new": lambda data: write_labelled(data, "new", *square(99)),
    "removed: 30 and 9 more": lambda data: [path.unlink() for path in data.glob("3*")],
    "classes: pale": lambda data: replace_in(data / "07.xml", "light", "pale"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_other_data_is_refused_by_name(undisturbed, brief, tmp_path, change):
    CHANGES[change](shutil.copytree(brief.data.path, tmp_path / "data"))
    brief.data.path = str(tmp_path / "data")
    with pytest.raises(InputError, match=rf"other data \({change}[;)]"):
        stripjax.train(brief, undisturbed)


def test_another_split_is_refused_by_name(undisturbed, brief, tmp_path):
    for source, name in (("train", "train"), ("val", "test"), ("test", "val")):
        shutil.copy(undisturbed / "splits" / f"{source}.txt", tmp_path / f"{name}.txt")
    brief.data.splits = str(tmp_path)
    with pytest.raises(InputError, match=r"\(moved to another split: \d\d and 15 more\)"):
        stripjax.train(brief, undisturbed)


def test_a_folder_with_someone_elses_files_is_refused(brief, tmp_path):
    (tmp_path / "results.json").write_text("mine")
    with pytest.raises(InputError, match=r"results\.json: would be overwritten"):
        stripjax.train(brief, tmp_path)
    assert snapshot(tmp_path) == {tmp_path / "results.json": b"mine"}


def test_a_finished_run_trains_further_in_a_new_workdir(undisturbed, brief, tmp_path, capsys):
    before, brief.init_from = snapshot(undisturbed), str(undisturbed)
    stripjax.train(brief, tmp_path)
    scores = results(undisturbed)["val"]
    said = f"Before training: val mAP50 {scores['map50']:.3f}  mAP50-95 {scores['map50_95']:.3f}"
    assert said in capsys.readouterr().err
    first, last = (history(undisturbed)[i]["loss"] for i in (0, -1))
    assert history(tmp_path)[0]["loss"] < (first + last) / 2
    assert snapshot(undisturbed) == before


def test_other_classes_get_a_new_head_and_old_images_stay_known(undisturbed, brief, tmp_path):
    for i in range(20):
        pixels, [(_, box)] = square(i)
        write_labelled(tmp_path / "data", f"other{i}", pixels, [("square", box)])
    brief.data.path, brief.init_from, brief.epochs = str(tmp_path / "data"), str(undisturbed), 1
    brief.optimiser.learning_rate = brief.optimiser.warmup_bias_rate = 0
    stripjax.train(brief, tmp_path / "run")
    old, new = (load_file(each / "model.safetensors") for each in (undisturbed, tmp_path / "run"))
    for name in old:
        if name.startswith("params/head"):
            assert new[name].shape[-1] == 3 * 6
        elif name.startswith("params"):
            np.testing.assert_allclose(new[name], old[name], rtol=1e-6)
    marks = [set(Detector.load(w).description.trained_on) for w in (undisturbed, tmp_path / "run")]
    assert marks[0] < marks[1]


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("data.split_seed", 1, r"was trained on \d+ of this run's held-out images"),
        ("model.neck_depth", 1, r"another network \(.*bottleneck0.* is absent there"),
        ("init_from", "nowhere", "nowhere: no such model file"),
    ],
)
def test_a_start_that_leaks_or_does_not_fit_is_refused(
    undisturbed, brief, tmp_path, key, value, message
):
    brief.init_from = str(undisturbed)
    brief.update_from_flattened_dict({key: value})
    with pytest.raises(InputError, match=message):
        stripjax.train(brief, tmp_path)
