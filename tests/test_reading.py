"""Pascal VOC folders, as they are really saved and as they really break."""

import os
import re
import sys

import numpy as np
import pytest
from exports import kinds, objects, save
from helpers import noise, voc_xml, write_labelled
from PIL import ExifTags, Image, ImageOps

from stripjax import InputError
from stripjax.data.reading import read_dataset
from stripjax.data.synthetic import DEFECTS, write_synthetic

BOX = (10, 20, 30, 45)
XML = voc_xml([("rôti", BOX)], 100, 80)


@pytest.fixture
def folder(tmp_path):
    write_labelled(tmp_path, "a", noise(0, 80, 100), [("rôti", BOX)])
    return tmp_path


def read(folder):
    dataset = read_dataset(folder)
    dataset.problems.raise_errors()
    return dataset


SAVED = {
    "byte-order mark": XML.encode("utf-8-sig"),
    "UTF-16": XML.encode("utf-16"),
    "declared Latin-1": f'<?xml version="1.0" encoding="ISO-8859-1"?>{XML}'.encode("latin-1"),
    "declared GBK": f'<?xml version="1.0" encoding="GBK"?><!--钢-->{XML}'.replace(
        "ô", "&#244;"
    ).encode("gbk"),
    "CRLF and padding": XML.replace(">", ">\r\n\t").encode(),
    "size of 0": voc_xml([("rôti", BOX)], 0, 0).encode(),
    "no size": re.sub("<size>.*</size>", "", XML).encode(),
    "reversed corners": voc_xml([("rôti", (30, 45, 10, 20))], 100, 80).encode(),
    "decimals": voc_xml([("rôti", map(float, BOX))], 100.0, 80.0).encode(),
    "repeated box": voc_xml([("rôti", BOX)] * 2, 100, 80).encode(),
    "stale filename": XML.replace("<size>", "<filename>b.jpg</filename><size>").encode(),
    "difficult": XML.replace("<bndbox>", "<difficult>1</difficult><bndbox>").encode(),
    "parts": XML.replace(
        "<name>", "<part><name>x</name><bndbox><xmin>1</xmin></bndbox></part><name>"
    ).encode(),
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_ways_of_saving_read_alike(folder, content):
    (folder / "a.xml").write_bytes(content)
    assert objects(read(folder)) == {"a": [("rôti", BOX)]}


def test_litter_and_unlabelled_images_are_left_out(folder):
    for litter in (
        "__MACOSX/a.xml",
        "._a.xml",
        ".idea/workspace.xml",
        "b.PNG",
        "run/.stripjax",
        "run/a.png",
    ):
        (folder / litter).parent.mkdir(exist_ok=True)
        (folder / litter).write_bytes(b"\0")
    (folder / "loop").symlink_to(folder)
    assert list(objects(read(folder))) == ["a"]
    assert [(p.kind, p.file[-5:]) for p in read(folder).problems] == [("unlabelled", "b.PNG")]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_a_name_that_is_not_utf8_is_refused(folder):
    (folder / os.fsdecode("划痕.xml".encode("gbk"))).write_text(XML, encoding="utf-8")
    with pytest.raises(InputError, match=r"\.xml': the name is not UTF-8"):
        read(folder)


def test_a_box_past_the_edge_is_clipped(folder):
    (folder / "a.xml").write_text(voc_xml([("x", (-3, 5, 104, 81))], 100, 80))
    assert objects(read(folder)) == {"a": [("x", (0, 5, 100, 80))]}


@pytest.mark.parametrize(
    ("xml", "cause"),
    [
        ("", "cannot read the XML"),
        (XML[:-20], "cannot read the XML"),
        (f'<!DOCTYPE a [<!ENTITY b "c">]>{XML}', "cannot read the XML"),
        ("<annotations/>", "not Pascal VOC"),
        (XML.replace("rôti", " "), "no <name>"),
        (XML.replace("<xmin>10</xmin>", ""), "xmin"),
        (XML.replace(">30<", ">3,5<"), "'3,5', not a number"),
        (XML.replace(">30<", ">nan<"), "not a number"),
        (voc_xml([("x", (101, 5, 130, 9))], 100, 80), "no area"),
        (voc_xml([("x", (0.1, 0.2, 0.3, 0.4))], 100, 80), "in fractions"),
        (voc_xml([("x", BOX)] * 10_001, 100, 80), "the limit is 10,000"),
        (XML.replace("object>", "item>"), "no <object>"),
        (f'<!DOCTYPE a [<!ENTITY b SYSTEM "b.xml">]>{XML.replace("rôti", "&b;")}', "entities"),
        (XML + " " * 16_000_000, "over 16 MB"),
        (XML.replace(">100<", ">200<"), "200x80, but the image is 100x80"),
    ],
    ids=lambda text: text[-20:],
)
def test_broken_xml(folder, xml, cause):
    write_labelled(folder, "sound", noise(0, 80, 100), [])
    (folder / "a.xml").write_text(xml, encoding="utf-8")
    with pytest.raises(InputError, match=f"a.xml: .*{cause}"):
        read(folder)


def test_damaged_xml_is_refused_by_name_or_gives_usable_boxes(folder):
    write_labelled(folder, "sound", noise(0, 80, 100), [])
    rng, refused = np.random.default_rng(0), []
    for _ in range(400):
        content = bytearray(XML.encode())
        start = rng.integers(len(content))
        content[start : start + rng.integers(3)] = rng.choice(list(b"<>/-.09e \xff"), 1).tolist()
        (folder / "a.xml").write_bytes(content)
        try:
            boxes = read(folder).samples[0].boxes
        except InputError as error:
            refused.append(str(error))
            continue
        assert ((boxes >= 0) & (boxes <= (100, 80, 100, 80))).all()
        assert (boxes[:, 2:] > boxes[:, :2]).all()
    assert 0 < len(refused) < 400
    assert all("a.xml" in message for message in refused)


def test_a_line_is_a_thin_box_and_a_point_is_none(folder):
    boxes = [(100, 5, 100, 70), (3, 9, 60, 9), (7, 7, 7, 7)]
    save(folder / "a.xml", voc_xml([("x", box) for box in boxes], 100, 80))
    write_labelled(folder, "b", noise(1, 80, 100), [("x", boxes[-1])])
    assert objects(read(folder)) == {"a": [("x", (99, 5, 100, 70)), ("x", (3, 9, 60, 10))]}
    assert kinds(read(folder).problems) == ["point"] * 2


def test_two_images_of_one_name_need_the_filename(folder):
    save(folder / "a.jpg", noise(1, 80, 100))
    with pytest.raises(InputError, match=r"a\.xml: could mean .*a\.jpg or .*a\.png"):
        read(folder)
    save(folder / "a.xml", XML.replace("<size>", "<filename>a.png</filename><size>"))
    assert [sample.path.name for sample in read(folder).samples] == ["a.png"]


def test_a_filename_counts_only_for_an_image_that_has_no_labels_of_its_own(folder):
    save(folder / "b.JPG", noise(1, 80, 100))
    for stem, name in (("x", "C:\\old\\B.jpg"), ("y", "a.png")):
        xml = voc_xml([(stem, BOX)], 100, 80)
        save(folder / f"{stem}.xml", xml.replace("<size>", f"<filename>{name}</filename><size>"))
    assert objects(read(folder)) == {"a": [("rôti", BOX)], "b": [("x", BOX)]}
    assert [(each.kind, each.file[-5:]) for each in read(folder).problems] == [("orphan", "y.xml")]


def test_names_as_other_systems_spell_them(tmp_path):
    for image, label in (("é.png", "e\u0301.xml"), ("IMG.png", "img.XML"), ("c.png", "c.png.xml")):
        save(tmp_path / "images" / image, noise(0, 80, 100))
        save(tmp_path / "labels" / label, XML)
    assert sorted(objects(read(tmp_path))) == ["IMG", "c", "é"]


def test_labels_with_no_image_at_all(folder):
    (folder / "a.png").unlink()
    with pytest.raises(InputError, match=r"a\.xml: no image"):
        read(folder)


def test_a_label_in_another_splits_folder_stays_with_its_image(tmp_path):
    for split, name in (("train", "a"), ("train", "b"), ("validation", "c")):
        save(tmp_path / split / "images" / "crazing" / f"{name}.jpg", noise(0, 80, 100))
        save(
            tmp_path / ("train" if name == "a" else "validation") / "annotations" / f"{name}.xml",
            XML,
        )
    dataset = read(tmp_path)
    assert {k: [s.name for s in v] for k, v in dataset.splits.items()} == {
        "train": ["a", "b"],
        "validation": ["c"],
    }
    assert kinds(dataset.problems) == ["misplaced"]


def test_where_each_folder_numbers_anew_a_label_never_takes_anothers_image(tmp_path):
    for coil in range(2):
        for name in "abcd":
            write_labelled(tmp_path / f"coil_{coil}", name, noise(0, 80, 100), [(f"k{coil}", BOX)])
    (tmp_path / "coil_0" / "d.png").unlink()
    (tmp_path / "coil_1" / "d.xml").unlink()
    found = objects(read(tmp_path))
    assert found == {f"coil_{c}/{n}": [(f"k{c}", BOX)] for c in range(2) for n in "abc"}
    assert kinds(read(tmp_path).problems) == ["orphan", "unlabelled"]


def test_vocdevkits_lists_masks_and_difficult_boxes(tmp_path):
    year, hard = tmp_path / "VOC2007", "<difficult>1</difficult><bndbox>"
    for name in "abc":
        save(year / "JPEGImages" / f"{name}.jpg", noise(0, 80, 100))
        save(year / "SegmentationClass" / f"{name}.png", noise(0, 80, 100))
        xml = voc_xml([("train", BOX), ("dog", BOX)], 100, 80)
        save(year / "Annotations" / f"{name}.xml", xml.replace("<bndbox>", hard, 1))
    lists = {"train": "a", "val": "b", "trainval": "a\nb", "test": "c", "train_val": "a 1\nc -1"}
    for name, text in lists.items():
        save(year / "ImageSets" / "Main" / f"{name}.txt", text)
    save(year / "ImageSets" / "Layout" / "train.txt", "c")
    dataset = read(tmp_path)
    assert not dataset.problems
    splits = {name: "".join(s.name for s in part) for name, part in dataset.splits.items()}
    assert splits == {"train": "a", "val": "b", "trainval": "ab", "test": "c"}

    def difficult(rule):
        return read_dataset(tmp_path, difficult=rule).samples[0].difficult

    assert [difficult(rule) for rule in ("auto", "score")] == [(0,), ()]
    save(year / "Annotations" / "c.xml", XML)  # no longer VOC's classes
    assert [difficult(rule) for rule in ("auto", "ignore")] == [(), (0,)]


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_boxes_drawn_before_the_exif_rotation_turn_with_it(tmp_path, orientation):
    pixels, exif = np.zeros((80, 100), np.uint8), Image.Exif()
    pixels[20:45, 10:30], exif[ExifTags.Base.Orientation] = 255, orientation
    Image.fromarray(pixels).save(tmp_path / "a.png", exif=exif)
    save(tmp_path / "a.xml", XML)
    upright = ImageOps.exif_transpose(Image.open(tmp_path / "a.png"))
    assert objects(read(tmp_path)) == {"a": [("rôti", upright.getbbox())]}


def test_synthetic_images_are_always_the_same_and_hold_all_six_defects(steel, tmp_path):
    write_synthetic(12, tmp_path)
    for path in tmp_path.glob("*/*"):
        assert path.read_bytes() == (steel / path.relative_to(tmp_path)).read_bytes()
    assert read_dataset(tmp_path).classes == tuple(DEFECTS)
    assert len(DEFECTS) == 6
