"""The decoder: modes, depths, rotations and limits."""

import io
import struct
import zlib

import imagecodecs
import numpy as np
import pytest
from exports import save
from helpers import noise
from PIL import ExifTags, Image, ImageOps

from stripjax import InputError
from stripjax.data.images import decode, read_header, read_image, resize
from stripjax.data.survey import Contents, look, window_for


@pytest.mark.parametrize(
    ("mode", "suffix"), [("L", "bmp"), ("RGB", "tif"), ("RGBA", "png"), ("LA", "png"), ("P", "png")]
)
def test_a_grey_picture_is_the_same_in_any_mode(tmp_path, mode, suffix):
    pixels, paths = noise(0, 7, 9), [tmp_path / f"a.{suffix}", tmp_path / "plain.png"]
    Image.fromarray(pixels).convert(mode).save(paths[0])
    Image.fromarray(pixels).save(paths[1])
    np.testing.assert_array_equal(resize(read_image(paths[0]), (7, 9), 1)[..., 0], pixels)
    first, second = map(look, paths)
    assert first.grey
    assert first == second


@pytest.mark.parametrize("suffix", ["png", "tif", "jpg"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation_is_applied_as_pillow_does(tmp_path, suffix, orientation):
    path, exif = tmp_path / f"a.{suffix}", Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(noise(0, 16, 32, 3)).save(path, exif=exif)
    expected = np.asarray(ImageOps.exif_transpose(Image.open(path)))
    assert read_header(path).shape == expected.shape[:2]
    np.testing.assert_array_equal(read_image(path), expected)


def png(pixels, size=None):
    """A 16-bit PNG, from its specification."""

    def chunk(kind, body):
        return len(body).to_bytes(4) + kind + body + zlib.crc32(kind + body).to_bytes(4)

    height, width, channels = pixels.shape
    header = struct.pack(">IIBB3x", *(size or (width, height)), 16, (0, 4, 2, 6)[channels - 1])
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels))
    return (
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")
    )


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_no_bit_of_a_16_bit_png_is_lost(tmp_path, channels):
    pixels = np.random.default_rng(0).integers(4096, size=(5, 7, channels))
    save(tmp_path / "a.png", png(pixels))
    np.testing.assert_array_equal(
        decode(tmp_path / "a.png"), pixels[..., : 3 if channels > 2 else 1]
    )


@pytest.mark.parametrize("dtype", ["<u2", ">u2", "i4", "f4"])
def test_deep_tiffs_share_one_window(tmp_path, dtype):
    dark, bright = (noise(0, 9, 9).astype(int) // 4 + offset for offset in (0, 192))
    for name, pixels in (("dark", dark), ("bright", bright)):
        save(tmp_path / f"{name}.tif", (pixels * 16).astype(dtype))
    window = window_for([look(path) for path in tmp_path.iterdir()])
    assert window == (0, 4095)
    np.testing.assert_allclose(read_image(tmp_path / "dark.tif", window)[..., 0], dark, atol=1)
    np.testing.assert_allclose(read_image(tmp_path / "bright.tif", window)[..., 0], bright, atol=1)


@pytest.mark.parametrize("planar", [False, True])
def test_16_bit_colour_tiffs(tmp_path, planar):
    pixels = np.random.default_rng(0).integers(4096, size=(5, 7, 3), dtype=np.uint16)
    stored = pixels.transpose(2, 0, 1).copy() if planar else pixels
    layout = {"photometric": "rgb", "planarconfig": "separate" if planar else "contig"}
    save(tmp_path / "a.tif", bytes(imagecodecs.tiff_encode(stored, **layout)))
    np.testing.assert_array_equal(decode(tmp_path / "a.tif"), pixels)


@pytest.mark.parametrize(
    ("extremes", "window"),
    [((30000, 32000), (29750, 32250)), ((0, 65535), (0, 65535)), ((0.0, 0.5), (-1 / 16, 9 / 16))],
)
def test_the_window_spans_the_values_with_some_room(extremes, window):
    assert window_for([Contents(), Contents(extremes=extremes)]) == window


def test_an_image_of_another_depth_is_not_read_as_white(tmp_path):
    save(tmp_path / "a.png", noise(0, 40, 40).astype(np.uint16) * 257)
    with pytest.raises(InputError, match=r"a\.png: .*another bit depth"):
        read_image(tmp_path / "a.png", (0, 4095))


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")  # as images.py does
def test_a_long_strip_is_ordinary_and_a_larger_image_is_refused_from_its_header(tmp_path):
    save(tmp_path / "a.png", png(np.zeros((1, 1, 1)), size=(4096, 30_000)))
    assert read_header(tmp_path / "a.png").shape == (30_000, 4096)
    save(tmp_path / "a.png", png(np.zeros((1, 1, 1)), size=(60_000, 60_000)))
    with pytest.raises(InputError, match=r"a\.png: has over 178,000,000 pixels"):
        read_header(tmp_path / "a.png")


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
