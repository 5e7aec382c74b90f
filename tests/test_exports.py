"""Every format reads alike, and what would mislabel is named."""

import base64
import json

import exports
import jax
import numpy as np
import pytest
from exports import NAMES, WRITERS, kinds, objects, random_set, save
from helpers import Small, noise, voc_xml

from stripjax import InputError, load_config
from stripjax.data.prepare import prepare
from stripjax.data.reading import read_dataset
from stripjax.training.setup import Setup

THREE = ("train", "val", "test")


def read(path, **keys):
    dataset = read_dataset(path, **keys)
    dataset.problems.raise_errors()
    return dataset


@pytest.mark.parametrize("format", WRITERS)
@pytest.mark.parametrize("seed", range(3))
def test_what_is_written_is_read(tmp_path, format, seed):
    WRITERS[format](tmp_path, images := random_set(seed))
    save(tmp_path / "README.txt", "1 0 0 stars\nnames: of those who helped")
    save(tmp_path / "notes.json", '{"categories": [{"id": 0, "name": "x"}]}')
    save(tmp_path / "coco.names", "person" if format in ("yolo", "darknet") else "")
    dataset = read(tmp_path)
    assert objects(dataset) == {name: boxes for name, (_, boxes) in images.items()}
    assert (dataset.classes, dataset.splits, dataset.problems) == (tuple(sorted(NAMES)), {}, [])


def first_batch(path, folder):
    config = load_config("base")
    config.data.path, config.image_size, config.batch_size = str(path), 64, 4
    data = prepare(config.data, folder)
    assert [len(part) for part in data.splits.values()] == [6, 6, 6]
    return Setup.build(config, data, Small(4)).batch(0)


def test_one_set_of_labels_gives_identical_batches_in_every_format(tmp_path, command):
    for format, write in WRITERS.items():
        write(tmp_path / format, random_set(0, THREE))
    assert command("data", "shard", tmp_path / "coco", "--out", tmp_path / "tfds")[0] == 0
    first, *others = (first_batch(tmp_path / format, tmp_path) for format in [*WRITERS, "tfds"])
    assert first.valid.sum() > 10
    for batch in others:
        jax.tree.map(np.testing.assert_array_equal, batch, first)


@pytest.mark.parametrize("format", WRITERS)
def test_damaged_labels_are_refused_or_give_usable_boxes(tmp_path, format):
    WRITERS[format](tmp_path, random_set(0, count=2))
    files = sorted(p for p in tmp_path.rglob("*.*") if p.suffix.lower() != ".png")
    rng, refusals = np.random.default_rng(0), []
    for _ in range(150):
        whole = (path := files[rng.integers(len(files))]).read_bytes()
        start, filler = rng.integers(len(whole) + 1), rng.choice(list(b'<>"{}[]:,-.09e \n\xff'))
        path.write_bytes(
            whole[:start] + bytes([filler]) + whole[start + rng.choice([0, 1, 4, 9999]) :]
        )
        try:
            for each in read(tmp_path).samples:
                assert ((each.boxes >= 0) & (each.boxes <= np.tile(each.shape[::-1], (1, 2)))).all()
                assert (each.boxes[:, 2:] > each.boxes[:, :2]).all()
        except InputError as error:
            refusals.append(str(error))
        path.write_bytes(whole)
    assert 0 < len(refusals) < 150
    assert all(message.startswith(str(tmp_path)) for message in refusals)


def test_a_folder_of_two_formats_names_the_choices(tmp_path):
    exports.yolo(tmp_path, images := random_set(0))
    for name, (pixels, _) in images.items():
        save(tmp_path / "xml" / f"{name}.xml", voc_xml([("x", (1, 1, 9, 9))], *pixels.shape[::-1]))
    with pytest.raises(InputError, match=r"voc \(xml/1\.xml\) and yolo \(labels/.*data\.format"):
        read(tmp_path)
    assert read(tmp_path, format="voc").classes == ("x",)
    assert read(tmp_path / "data.yaml").classes == tuple(sorted(NAMES))


def test_a_log_of_numbers_is_not_a_second_format(tmp_path):
    exports.voc(tmp_path, random_set(0))
    save(tmp_path / "results.txt", "1 0.5 0.4 0.3 0.2")
    assert read(tmp_path).format == "voc"


def test_a_missing_label_file_is_not_a_defect_free_image(tmp_path):
    exports.yolo(tmp_path, random_set(0))
    (tmp_path / "labels" / "Z.txt").unlink()
    assert ("1" in objects(read(tmp_path)), "Z" in objects(read(tmp_path))) == (True, False)
    assert kinds(read(tmp_path).problems) == ["unlabelled"]
    assert objects(read(tmp_path, unlabelled="clean"))["Z"] == []


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("labels/Z.txt", "4 .5 .5 .1 .1", r"Z\.txt: line 1 has class id 4, out of range.*yaml"),
        ("labels/Z.txt", "\n\n0 .5 .5 .1 .1\n-1 .5 .5 .1 .1", "line 4 has class id -1"),
        ("labels/Z.txt", "0 20 20 10 10", "pixel coordinates"),
        ("labels/Z.txt", "142 453 184 480 1", "pixel coordinates"),
        ("labels/Z.txt", "0 .5 .5 .1 .1 .9", "predictions"),
        ("labels/Z.txt", "crack .5 .5 .1 .1", "'crack', not a number"),
        ("labels/Z.txt", "0 .5 .5 .1 .1".encode("utf-16"), "not UTF-8"),
        ("labels/Z.txt", "0 .5 .5 .1 .1\n" * 10_001, "the limit is 10,000"),
        ("labels/classes.txt", "\n".join(NAMES[::-1]), r"data\.yaml.*classes\.txt"),
        ("data.yaml", "nc: 3\nnames: [a, b, c, d]", "nc is 3, but there are 4"),
        ("data.yaml", "names: [a, b", "cannot read the YAML"),
        ("data.yaml", "names: [[a], [b]]", "must be a list of names"),
    ],
    ids=lambda text: str(text)[:20],
)
def test_yolo_faults(tmp_path, name, content, cause):
    exports.yolo(tmp_path, random_set(0))
    save(tmp_path / name, content)
    with pytest.raises(InputError, match=cause):
        read(tmp_path)


def test_yaml_runs_nothing(tmp_path):
    exports.yolo(tmp_path, random_set(0))
    call = f"!!python/object/apply:os.mkdir ['{tmp_path}/ran']"
    save(tmp_path / "data.yaml", f"names: [a, b, c, d]\ndownload: {call}")
    assert read(tmp_path).classes == tuple("abcd")
    assert not (tmp_path / "ran").exists()


def test_each_folder_may_have_its_own_classes(tmp_path):
    for folder, names in (("monday", "dent\nhole"), ("friday", "hole\ndent")):
        save(tmp_path / folder / f"{folder}.png", noise(0, 10, 10))
        save(tmp_path / folder / f"{folder}.txt", "0 .5 .5 .2 .2")
        save(tmp_path / folder / "classes.txt", names)
    box = (4, 4, 6, 6)
    assert objects(read(tmp_path)) == {"friday": [("hole", box)], "monday": [("dent", box)]}


def sizes(dataset):
    return {name: len(part) for name, part in dataset.splits.items()}


def test_a_yaml_prefers_its_own_folder_and_otherwise_leads_to_the_data(tmp_path):
    exports.yolo(tmp_path / "old", random_set(0, THREE))
    exports.yolo(tmp_path / "copy", random_set(0, THREE, count=3))
    text = "train: [images/train, images/test]\nval: images/val\nnames: [a, b, c, d]\n"
    text += f"path: {tmp_path}/old"
    for folder in ("copy", "configs"):
        save(tmp_path / folder / "data.yaml", text)
    assert sizes(read(tmp_path / "copy")) == {"train": 6, "val": 3}
    assert sizes(read(tmp_path / "configs" / "data.yaml")) == {"train": 12, "val": 6}


def test_a_listed_image_that_is_gone_is_not_taken_for_its_namesake(tmp_path):
    exports.yolo(tmp_path, random_set(0, ("train", "val")))
    save(tmp_path / "data.yaml", "names: [a, b, c, d]\ntrain: images/train\nval: val.txt")
    save(tmp_path / "val.txt", "./images/val/1.png\n./images/val/Z.png")
    (tmp_path / "labels/val/Z.txt").unlink()
    assert [each.name for each in read(tmp_path).splits["val"]] == ["images/val/1"]


def test_several_splits_of_one_folder_name_the_choices(tmp_path):
    exports.yolo(tmp_path, random_set(0))
    for fold, names in (("one", ("1", "Z", "c.d")), ("two", ("Z", "1", "c.d"))):
        for split, name in zip(THREE, names, strict=True):
            save(tmp_path / fold / f"{split}.txt", name)
    with pytest.raises(InputError, match=r"several ways, by .*one and .*two; .*data\.splits"):
        read(tmp_path)
    assert read(tmp_path, splits=tmp_path / "two").splits["val"][0].name == "1"


def edit_coco(folder, change):
    exports.coco(folder, random_set(0))
    path = folder / "annotations" / "instances_2017.json"
    change(file := json.loads(path.read_bytes()))
    path.write_text(json.dumps(file))
    return path


def test_coco_crowds_polygons_and_stale_paths(tmp_path):
    def change(file):
        file["images"][0]["file_name"] = "C:\\Users\\me\\1.png"
        first = {"image_id": 0, "category_id": 5}
        file["annotations"] += [
            first | {"bbox": [0, 0, 30, 30], "iscrowd": 1, "segmentation": {"counts": "xyz"}},
            first | {"bbox": [], "segmentation": [[3, 4, 9, 5, 6, 8]]},
        ]

    dataset = read(edit_coco(tmp_path, change))  # by its file, in a folder beside the images'
    assert objects(dataset)["1"] == [(NAMES[0], (3, 4, 9, 8))]
    assert dataset.samples[0].crowds == ((dataset.classes.index(NAMES[0]), (0, 0, 30, 30)),)


@pytest.mark.parametrize(
    ("table", "fields", "cause"),
    [
        ("annotations", {"category_id": 99}, "annotation 1 has category_id 99"),
        ("annotations", {"image_id": 99}, "annotation 1 has image_id 99"),
        ("annotations", {"bbox": [1, 2, 3]}, "neither a bbox"),
        ("annotations", {"bbox": "big"}, r"annotations\[0\]\.bbox"),
        ("images", {"id": 1}, "several images have one id"),
        ("images", {"width": 999}, r"labels 1\.png as an image of 999x"),
        ("images", {"file_name": "Z.png"}, "labelled differently"),
    ],
)
def test_coco_faults(tmp_path, table, fields, cause):
    edit_coco(tmp_path, lambda file: file[table][0].update(fields))
    with pytest.raises(InputError, match=cause):
        read(tmp_path)


def test_labelme_shapes_and_an_image_that_is_only_in_the_json(tmp_path):
    save(tmp_path / "a.png", noise(0, 50, 60))
    shapes = {
        "circle": [[20, 20], [23, 24]],
        "polygon": [[1, 9], [5, 2], [8, 4]],
        "line": [[3, 5], [40, 5]],
    }
    file = {
        "shapes": [{"label": k, "shape_type": k, "points": points} for k, points in shapes.items()],
        "imagePath": "a.png",
        "imageData": base64.b64encode((tmp_path / "a.png").read_bytes()).decode(),
    }
    (tmp_path / "a.png").unlink()
    save(tmp_path / "a.json", json.dumps(file))
    boxes = [("circle", (15, 15, 25, 25)), ("polygon", (1, 2, 8, 9)), ("line", (3, 5, 40, 6))]
    assert (objects(read(tmp_path)), read(tmp_path).samples[0].shape) == ({"a": boxes}, (50, 60))


def test_cvat_shapes(tmp_path):
    shapes = """<box label="a" xtl="10" ytl="20" xbr="40" ybr="30" rotation="90"/>
        <ellipse label="a" cx="20" cy="20" rx="8" ry="3"/><polyline label="a" points="1,9;5,2"/>
        <mask label="a" rle="1, 2" left="4" top="5" width="6" height="7"/>"""
    save(tmp_path / "a.png", noise(0, 50, 60))
    save(tmp_path / "all.xml", f'<annotations><image name="a.png">{shapes}</image></annotations>')
    expected = [(20, 10, 30, 40), (12, 17, 28, 23), (1, 2, 5, 9), (4, 5, 10, 12)]
    np.testing.assert_allclose(read(tmp_path).samples[0].boxes, expected)
    save(tmp_path / "all.xml", "<annotations><track/></annotations>")
    with pytest.raises(InputError, match=r"all\.xml: is CVAT for video"):
        read(tmp_path)
