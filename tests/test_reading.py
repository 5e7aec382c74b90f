"""Pascal VOC folders and images, as they are really saved and as they really break."""

import io
import os
import re
import sys

import numpy as np
import pytest
from helpers import noise, random_boxes, voc_xml, write_labelled
from PIL import ExifTags, Image

from stripjax import InputError
from stripjax.data.images import read_image, read_shape, resize, survey
from stripjax.data.reading import read_dataset
from stripjax.data.synthetic import DEFECTS, write_synthetic

BOX = (10, 20, 30, 45)
XML = voc_xml([("rôti", BOX)], 100, 80)


@pytest.fixture
def folder(tmp_path):
    write_labelled(tmp_path, "a", noise(0, 80, 100), [("rôti", BOX)])
    return tmp_path


def objects(dataset):
    return {
        s.name: [(dataset.classes[c], tuple(b)) for c, b in zip(s.labels, s.boxes, strict=True)]
        for s in dataset.samples
    }


@pytest.mark.parametrize("seed", range(5))
def test_what_is_written_is_read(tmp_path, seed):
    rng, written = np.random.default_rng(seed), {}
    for name in ("1", "a b", "划痕_2", "c.d", "it's"):
        height, width = rng.integers(20, 90, 2)
        boxes = random_boxes(rng, rng.integers(5), width, height)
        written[name] = [(str(rng.choice(["<b>", "a&b", "裂纹", "0"])), tuple(b)) for b in boxes]
        place = tmp_path / rng.choice(["", "x", "x/y z"])
        write_labelled(place, name, noise(seed, height, width), written[name])
    dataset = read_dataset(tmp_path)
    assert objects(dataset) == written
    assert list(dataset.classes) == sorted(dataset.classes)


SAVED = {
    "byte-order mark": XML.encode("utf-8-sig"),
    "UTF-16": XML.encode("utf-16"),
    "declared Latin-1": f'<?xml version="1.0" encoding="ISO-8859-1"?>{XML}'.encode("latin-1"),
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
    assert objects(read_dataset(folder)) == {"a": [("rôti", BOX)]}


def test_litter_and_unlabelled_images_are_left_out(folder, capsys):
    for litter in ("__MACOSX/a.xml", "._a.xml", ".idea/workspace.xml", "b.PNG"):
        (folder / litter).parent.mkdir(exist_ok=True)
        (folder / litter).write_bytes(b"\0")
    (folder / "loop").symlink_to(folder)
    assert list(objects(read_dataset(folder))) == ["a"]
    assert "b.PNG" in capsys.readouterr().err


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_a_name_that_is_not_utf8_is_refused(folder):
    (folder / os.fsdecode("划痕.xml".encode("gbk"))).write_text(XML, encoding="utf-8")
    with pytest.raises(InputError, match=r"\.xml': the name is not UTF-8"):
        read_dataset(folder)


def test_a_box_past_the_edge_is_clipped(folder):
    (folder / "a.xml").write_text(voc_xml([("x", (-3, 5, 104, 81))], 100, 80))
    assert objects(read_dataset(folder)) == {"a": [("x", (0, 5, 100, 80))]}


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
        (XML.replace(">30<", ">10<"), "no area"),
        (XML.replace(">100<", ">200<"), "200x80, but the image is 100x80"),
    ],
)
def test_broken_xml(folder, xml, cause):
    (folder / "a.xml").write_text(xml, encoding="utf-8")
    with pytest.raises(InputError, match=f"a.xml: .*{cause}"):
        read_dataset(folder)


def test_damaged_xml_is_refused_by_name_or_gives_usable_boxes(folder):
    rng, refused = np.random.default_rng(0), []
    for _ in range(400):
        content = bytearray(XML.encode())
        start = rng.integers(len(content))
        content[start : start + rng.integers(3)] = rng.choice(list(b"<>/-.09e \xff"), 1).tolist()
        (folder / "a.xml").write_bytes(content)
        try:
            boxes = read_dataset(folder).samples[0].boxes
        except InputError as error:
            refused.append(str(error))
            continue
        assert ((boxes >= 0) & (boxes <= (100, 80, 100, 80))).all()
        assert (boxes[:, 2:] > boxes[:, :2]).all()
    assert 0 < len(refused) < 400
    assert all("a.xml" in message for message in refused)


def test_files_that_cannot_be_paired(folder):
    (folder / "a.jpg").write_bytes((folder / "a.png").read_bytes())
    with pytest.raises(InputError, match=r"a\.jpg: same name as .*a\.png"):
        read_dataset(folder)
    for image in ("a.jpg", "a.png"):
        (folder / image).unlink()
    with pytest.raises(InputError, match=r"a\.xml: no image"):
        read_dataset(folder)


@pytest.mark.parametrize(
    ("mode", "suffix"), [("L", "bmp"), ("RGB", "tif"), ("RGBA", "png"), ("LA", "png"), ("P", "png")]
)
def test_a_grey_picture_is_the_same_in_any_mode(tmp_path, mode, suffix):
    pixels, paths = noise(0, 7, 9), [tmp_path / f"a.{suffix}", tmp_path / "plain.png"]
    Image.fromarray(pixels).convert(mode).save(paths[0])
    Image.fromarray(pixels).save(paths[1])
    np.testing.assert_array_equal(resize(read_image(paths[0]), (7, 9), 1)[..., 0], pixels)
    first, second = survey(paths)
    assert first.grey
    assert first == second


@pytest.mark.parametrize("suffix", ["png", "tif", "jpg"])
def test_exif_rotation_is_applied(tmp_path, suffix):
    pixels, path = np.zeros((16, 32), np.uint8), tmp_path / f"a.{suffix}"
    pixels[:8, :8] = 255
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(pixels).save(path, exif=exif)
    assert read_shape(path) == (32, 16)
    np.testing.assert_allclose(read_image(path)[..., 0], np.rot90(pixels, -1), atol=3)


def encoded(pixels, kind):
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, kind)
    return buffer.getvalue()


UNUSABLE = {
    "empty": (b"", "not an image"),
    "truncated": (encoded(noise(0, 80, 100), "JPEG")[:2000], "truncated"),
    "16-bit": (encoded(noise(0, 8, 8).astype(np.uint16) * 16, "PNG"), "more than 8 bits"),
}


@pytest.mark.parametrize(("content", "cause"), UNUSABLE.values(), ids=UNUSABLE)
def test_unusable_images(tmp_path, content, cause):
    (tmp_path / "a.jpg").write_bytes(content)
    with pytest.raises(InputError, match=f"a.jpg: .*{cause}"):
        read_image(tmp_path / "a.jpg")


def test_shrinking_averages_areas():
    pixels = noise(0, 12, 8, 3)
    expected = pixels.reshape(3, 4, 2, 4, 3).mean((1, 3))
    np.testing.assert_allclose(resize(pixels, (3, 2), 3), expected, atol=1)


def test_synthetic_images_are_always_the_same_and_hold_all_six_defects(steel, tmp_path):
    write_synthetic(12, tmp_path)
    for path in tmp_path.glob("*/*"):
        assert path.read_bytes() == (steel / path.relative_to(tmp_path)).read_bytes()
    assert read_dataset(tmp_path).classes == tuple(DEFECTS)
    assert len(DEFECTS) == 6
