"""`stripjax data check` and `split`, and the same checks in training."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import exports
import numpy as np
import pytest
from exports import kinds, random_set, save
from helpers import noise, sample, snapshot, write_labelled
from PIL import Image

from stripjax import InputError, load_config
from stripjax.data import survey
from stripjax.data.class_names import similar_names
from stripjax.data.copies import find_copies
from stripjax.data.prepare import prepare
from stripjax.data.reading import read_dataset
from stripjax.data.related import families, find_links

BOX = [("dent", (1, 1, 9, 9))]


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def prepared(path, begun=None, **keys):
    section = load_config("base").data
    section.update(path=str(path), **keys)
    return prepare(section, Path(), begun)


def names(splits):
    return {split: [each.name for each in part] for split, part in splits.items()}


def test_every_problem_is_listed_with_its_file_and_nothing_is_written(command, tmp_path):
    exports.yolo(data := tmp_path / "data", random_set(0, ("train", "val")))
    (data / "images/train/Z.png").write_bytes((data / "images/train/Z.png").read_bytes()[:-99])
    shutil.copy(data / "images/val/1.png", data / "images/train/1.png")
    save(data / "labels/val/Z.txt", "9 .5 .5 .1 .1")
    save(data / "labels/val/c.d.txt", "0 20 20 9 9")
    save(data / "labels/val/lost.txt", "0 .5 .5 .1 .1")
    save(data / "images/val/<script>.png", noise(0, 9, 9))
    before = snapshot(data)
    status, out, err = command("data", "check", data, "--json")
    assert (status, err.count("\n"), "and 2 more" in err) == (2, 1, True)
    facts = json.loads(out)
    assert {
        (p["severity"], p["kind"], os.path.relpath(p["file"], data)) for p in facts["problems"]
    } == {
        ("error", "image", "images/train/Z.png"),
        ("error", "label", "labels/val/Z.txt"),
        ("error", "label", "labels/val/c.d.txt"),
        ("warning", "orphan", "labels/val/lost.txt"),
        ("warning", "unlabelled", "images/val/<script>.png"),
        ("warning", "duplicate_image", "images/val/1.png"),
        ("warning", "leak", "images/train/1.png"),
    }
    counts = [
        facts[key] for key in ("images", "boxes", "classes", "splits", "images_without_boxes")
    ]
    assert counts == [10, 32, dict.fromkeys(exports.NAMES, 8), {"train": 6, "val": 4}, 2]
    page = Path(facts["report"]).read_text(encoding="utf-8")
    assert [text in page for text in ("<script>", "<i>", "&lt;script&gt;")] == [False, False, True]
    assert (page.count("<svg"), page.count("<img")) == (3, 9 + 2)
    with pytest.raises(InputError, match=r"val/Z\.txt: line 1 has class id 9"):
        prepared(data)

    os.chdir(data)
    page = Path(json.loads(command("data", "check", ".", "--json")[1])["report"])
    shutil.rmtree(page.parent)
    assert "never written to" in command("data", "split", ".", "--out", "lists")[2]
    assert snapshot(data) == before


def test_checking_loads_neither_jax_nor_tensorflow(steel):
    words = [sys.executable, "-X", "importtime", "-m", "stripjax", "data", "check", steel]
    result = subprocess.run(words, check=True, capture_output=True, text=True)
    assert "120 grey images of 128x128" in result.stdout
    assert not {"jax", "tensorflow"} & set(result.stderr.split())


def copies(paths):
    return {pair[:2] for pair in find_copies([survey.look(path) for path in paths])}


def test_planted_copies_are_found_and_nothing_else(steel, tmp_path):
    paths, ways = sorted(steel.rglob("*.png")), [None, *Image.Transpose]
    for number, path in enumerate(paths[:48]):
        picture, way = Image.open(path), ways[number % 8]
        picture = picture if way is None else picture.transpose(way)
        picture = picture.resize((200, 170)) if number % 3 == 0 else picture
        paths.append(tmp_path / f"{number}.jpg")
        picture.save(paths[-1], quality=(60, 90)[number % 2])
    assert copies(paths) == {(number, 120 + number) for number in range(48)}


@pytest.mark.parametrize(("scene", "count"), [("stripes", 8), ("shading", 8), ("fixture", 50)])
def test_clean_frames_of_one_camera_are_not_copies(tmp_path, scene, count):
    rng = np.random.default_rng(0)
    light = 120 + 40 * np.sin(np.arange(256) / 9)[None] * np.ones((160, 1))
    if scene == "shading":
        light *= np.outer(np.hanning(240)[40:200], np.hanning(356)[50:306])
    if scene == "fixture":
        light += np.kron(rng.normal(0, 15, (10, 16)), np.ones((16, 16)))
    frames = [(light + rng.normal(0, 4, light.shape)).astype(np.uint8) for _ in range(count)]
    for number, frame in enumerate([*frames, frames[3][::-1]]):
        save(tmp_path / f"{number:02}.png", frame)
    assert copies(sorted(tmp_path.iterdir())) == {(3, count)}


def test_large_frames_with_a_like_defect_in_one_place_are_not_copies(tmp_path):
    for number in range(3):
        frame = 120 + noise(number, 500, 1024) // 16
        frame[200:240, 300 + number : 360 + number] //= 2
        save(tmp_path / f"{number}.png", frame)
    save(tmp_path / "3.jpg", frame[::-1])
    assert copies(sorted(tmp_path.iterdir())) == {(2, 3)}


def test_one_scene_with_different_defects_is_not_copied(tmp_path):
    for number in range(6):
        frame = np.kron(noise(0, 16, 16), np.ones((16, 16), np.uint8)) // 2 + 100
        frame[30 * number : 30 * number + 9, 50:59] = 0
        save(tmp_path / f"{number}.png", frame)
    assert not copies(sorted(tmp_path.iterdir()))


@pytest.mark.parametrize(
    ("stems", "count"),
    [
        ("a_jpg.rf.01ab a_jpg.rf.02cd a_png_jpg.rf.03 a", 1),
        ("crazing_1 crazing_1_aug0 crazing_1_flip_lr crazing_1-rot90_noise aug_3_crazing_1", 1),
        ("pit_7_aug1 pit_7_aug2 pit_7_hflip_jpg.rf.aa", 1),
        ("crazing_1 crazing_11 crazing_1_2 crazing_1_jpg", 4),
        ("cam1_dark_01 cam1_dark_02 coil_aug_11 coil_aug_12", 4),
        (" ".join(f"2026_aug_{i}" for i in range(40)), 40),
    ],
)
def test_siblings_by_name(stems, count):
    samples = [sample([], [], stem) for stem in stems.split()]
    links = find_links(samples, [survey.Contents("unread")] * len(samples), "")
    assert len(families(samples, links)) == count


@pytest.mark.parametrize(
    ("rare", "count", "verdict"),
    [
        *((name, 90, [True]) for name in ("Scratch", "scratches", "rolled in-scale")),
        *((name, 2, [True]) for name in ("scrach", "scartch", "scratchh")),
        ("scrach", 90, [False]),
        ("gradeB", 2, [False]),
        *((name, 2, []) for name in ("type2", "major crack", "B", "cat")),
    ],
)
def test_similar_class_names(rare, count, verdict):
    usual = ["scratch", "rolled-in_scale", "gradeA", "type1", "minor crack", "b", "car"]
    found = list(similar_names(dict.fromkeys(usual, 100) | {rare: count}))
    assert [(name, sure) for name, _, sure in found] == [(rare, sure) for sure in verdict]


def write_plain(folder, stems, objects=BOX):
    for stem in stems:
        write_labelled(folder, stem, noise(list(f"{folder.name}{stem}".encode()), 20, 20), objects)


def test_a_typo_stops_training_unless_it_is_meant(tmp_path):
    write_plain(tmp_path, "abc")
    write_plain(tmp_path, "d", [("Dent", (1, 1, 9, 9))])
    with pytest.raises(InputError, match=r"d\.xml: its class 'Dent' .* typo of 'dent'"):
        prepared(tmp_path)
    assert prepared(tmp_path, similar_classes="allow").dataset.classes == ("Dent", "dent")


def test_leaked_images_leave_training_and_a_missing_split_is_cut_from_it(tmp_path):
    write_plain(tmp_path / "train", [*"abcdefghij", "x_aug1"])
    write_plain(tmp_path / "valid", "xy")
    write_labelled(tmp_path / "train", "k", np.rot90(Image.open(tmp_path / "valid/y.png")), BOX)
    data = prepared(tmp_path)
    splits = names(data.splits)
    assert sorted(each.name for each in data.leaked) == ["k", "x_aug1"]
    assert (splits["val"], len(splits["test"])) == (["x", "y"], 1)
    assert sorted(splits["train"] + splits["test"]) == list("abcdefghij")
    assert kinds(data.warnings) == ["duplicate_image", "leak", "leak", "made_split"]

    pooled = prepared(tmp_path, splits="new").fingerprints
    assert len(pooled) == 14
    assert all(pooled[a]["split"] == pooled[b]["split"] for a, b in (("k", "y"), ("x", "x_aug1")))
    # A run that began under other rules goes on as it began.
    begun = {name: facts["split"] for name, facts in pooled.items()}
    assert prepared(tmp_path, begun).fingerprints == pooled


@pytest.mark.parametrize(
    ("lists", "expected"),
    [
        ({"train": "abcdef", "val": "abcdef"}, [4, 1, 1]),
        ({"train": "abcd", "val": "ef", "test": "ef"}, [3, 2, 1]),
        ({"trainval": "abcd", "test": "ef"}, [3, 1, 2]),
        ({"train": "abce", "val": "e", "test": "f"}, [3, 1, 1]),
        ({"test": "abcdef"}, [4, 1, 1]),
    ],
)
def test_whatever_lists_come_the_splits_are_three_and_apart(tmp_path, lists, expected):
    write_plain(tmp_path, "abcdef")
    for name, stems in lists.items():
        save(tmp_path / f"{name}.txt", "\n".join(stems))
    data = prepared(tmp_path)
    assert [len(part) for part in data.splits.values()] == expected
    assert len(data.fingerprints) == sum(expected)


def lists_in(folder):
    return {k: (Path(folder) / f"{k}.txt").read_text().split() for k in ("train", "val", "test")}


def test_split_writes_what_training_would_use_and_overwrites_nothing(command, steel):
    words = ["data", "split", steel, "--out", "lists", "--json"]
    for _ in range(2):
        out = command(*words, "--seed", 3)[1]
        assert json.loads(out)["splits"] == {"train": 96, "val": 12, "test": 12}
    assert "holds another split" in command(*words)[2]
    assert lists_in("lists") == names(prepared(steel, split_seed=3).splits)
    assert lists_in("lists") == names(prepared(steel, splits="lists").splits)


def test_folds_test_each_image_once_and_keep_groups_whole(command, steel):
    assert (
        command("data", "split", steel, "--out", ".", "--folds", 4, "--group", r"_(\d+)\.")[0] == 0
    )
    folds = [lists_in(f"fold{number}") for number in range(1, 5)]
    everything = sorted(path.stem for path in steel.rglob("*.png"))
    assert sorted(name for fold in folds for name in fold["test"]) == everything
    for fold in folds:
        assert [len(part) for part in fold.values()] == [78, 12, 30]
        assert sum(len({name.split("_")[-1] for name in part}) for part in fold.values()) == 20


def test_the_cache_spares_decoding_and_notices_edits(tmp_path, monkeypatch):
    write_plain(data := tmp_path / "data", "abc")
    looked, look = [], survey.look
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(survey, "CACHED_FROM", 0)
    monkeypatch.setattr(survey, "look", lambda path: looked.append(path.stem) or look(path))
    before, stamp = prepared(data).fingerprints, (data / "b.png").stat()
    assert prepared(data).fingerprints == before

    save(data / "a.xml", (data / "a.xml").read_text().replace(">9<", ">8<"))
    save(data / "b.png", noise(9, 20, 20))
    os.utime(data / "b.png", ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    after = prepared(data).fingerprints
    changed = [(n, fact) for n in "abc" for fact in before[n] if before[n][fact] != after[n][fact]]
    assert (changed, sorted(looked)) == ([("a", "labels"), ("b", "pixels")], list("abbc"))
    assert read_dataset(data).samples[0].boxes.tolist() == [[1, 1, 8, 8]]
