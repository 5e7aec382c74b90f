"""TFDS sets, as TFDS's own builders and ours write them. Nothing is downloaded."""

import json
import shutil

import exports
import numpy as np
import pytest
from exports import objects, save
from helpers import Small, noise, results, square, train_small, voc_xml, write_labelled

from stripjax import Detector, InputError, load_config
from stripjax.data.formats.tfds import library
from stripjax.data.images import decode
from stripjax.data.prepare import prepare
from stripjax.data.reading import read_dataset


@pytest.mark.parametrize("shards", ["tfrecord", "array_record"])
def test_tfdss_own_voc_reads_as_its_xml_does(tmp_path, monkeypatch, shards):
    year, tfds = tmp_path / "raw" / "VOCdevkit" / "VOC2007", library()
    for number in range(10):
        boxes = [("dog", (number, 2, 31, 29)), ("sofa", (5, 7, 47, 33 + number))]
        flags = "<pose>Left</pose><truncated>0</truncated><difficult>{}</difficult><bndbox>"
        save(year / "JPEGImages" / f"{number:06}.jpg", noise(number, 50, 70, 3))
        xml = voc_xml(boxes, 70, 50).replace("<bndbox>", flags).format(number % 2, 0)
        save(year / "Annotations" / f"{number:06}.xml", xml)
    for split, numbers in (("train", range(4)), ("val", range(4, 7)), ("test", range(7, 10))):
        save(year / "ImageSets/Main" / f"{split}.txt", "".join(f"{n:06}\n" for n in numbers))
    unpacked = dict.fromkeys(["trainval", "test"], tmp_path / "raw")
    monkeypatch.setattr(tfds.download.DownloadManager, "download_and_extract", lambda *_: unpacked)
    monkeypatch.setattr(tfds.core.constants, "DATA_DIR", str(tmp_path / "tfds"))
    if shards == "array_record":  # otherwise stripjax has TFDS prepare it
        tfds.builder("voc/2007", file_format=shards).download_and_prepare()

    ours, theirs = read_dataset(tmp_path / "raw"), read_dataset("tfds://voc/2007")
    assert objects(theirs) == objects(ours)
    assert {k: len(v) for k, v in theirs.splits.items()} == {"train": 4, "validation": 3, "test": 3}
    assert [each.difficult for each in theirs.samples] == [(), (0,)] * 5
    for one, other in zip(ours.samples, theirs.samples, strict=True):
        np.testing.assert_array_equal(decode(one.path), decode(other.path))
    splits = prepare(load_config("fpd_voc").data, tmp_path).splits
    assert [len(part) for part in splits.values()] == [7, 1, 2]


@pytest.mark.parametrize(
    ("name", "cause"), [("mnist", "not a detection"), ("nil", "cannot provide")]
)
def test_other_names(name, cause):
    with pytest.raises(InputError, match=f"tfds://{name}: .*{cause}"):
        read_dataset(f"tfds://{name}")


def test_tfds_reads_our_shards_and_damage_is_named(command, tmp_path):
    exports.voc(tmp_path / "My Steel-2", images := exports.random_set(0, ("train", "val", "test")))
    words = ["data", "shard", tmp_path / "My Steel-2", "--out", tmp_path / "tfds", "--json"]
    folder = tmp_path / "tfds" / "my_steel" / "1.0.0"
    assert json.loads(command(*words)[1])["path"] == str(folder)
    assert "exists" in command(*words)[2]

    examples = library().load("my_steel", split="validation", data_dir=tmp_path / "tfds")
    found = {each["image/filename"].decode(): each for each in examples.as_numpy_iterator()}
    (pixels, boxes), example = images["val/Z"], found["val/JPEGImages/Z.png"]
    np.testing.assert_array_equal(example["image"][..., 0], pixels)
    corners = example["objects"]["bbox"] * np.tile(pixels.shape, (1, 2))
    np.testing.assert_allclose(corners[:, [1, 0, 3, 2]], [box for _, box in boxes], atol=1e-4)

    shard = next(folder.glob("*train*"))
    shard.write_bytes(shard.read_bytes()[:-50])
    assert "has 5 of its 6 examples" in command("data", "check", folder, "--out", tmp_path)[2]


def test_12_bit_shards_train_through_tf_data_as_the_8_bit_folder_does(
    command, brief, undisturbed, tmp_path
):
    deep, lists = tmp_path / "deep", shutil.copytree(undisturbed / "splits", tmp_path / "lists")
    for i in range(80):
        write_labelled(deep, f"{i:02}", square(i)[0].astype(np.uint16) * 16, square(i)[1])
    assert command("data", "shard", deep, "--splits", lists, "--out", tmp_path / "tfds")[0] == 0
    brief.data.update(path=str(tmp_path / "tfds"), pipeline="tfdata", window=(0, 255 * 16))
    assert train_small(brief, tmp_path / "run")["test"] == results(undisturbed)["test"]

    eight, twelve = (Detector.load(run, Small(2)) for run in (undisturbed, tmp_path / "run"))
    told = Detector.load(undisturbed, Small(2), window=(0, 255 * 16))
    expected = eight(square(5)[0], 0.001).to_json()
    assert expected
    for image in (deep / "05.png", square(5)[0].astype(np.uint16) * 16):
        assert twelve(image, 0.001).to_json() == told(image, 0.001).to_json() == expected
    with pytest.raises(InputError, match=r"05\.png: has more than 8 bits.*--window"):
        eight(deep / "05.png")
