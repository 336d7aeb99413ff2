import os
import re
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from capzoo.datasets.images import find_images, load_image
from capzoo.datasets.limits import MAX_PIXELS
from capzoo.errors import CapzooError

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 10, 3), dtype=np.uint8)


def saved_and_loaded(image, path, **options):
    image.save(path, **options)
    loaded = load_image(path)
    assert loaded.mode == "RGB"
    return np.asarray(loaded)


@pytest.mark.parametrize("name", ["a.png", "a.WEBP", "é à.TIFF", "a.bmp"])
def test_lossless_formats_keep_their_pixels(tmp_path, name):
    assert (saved_and_loaded(Image.fromarray(PIXELS), tmp_path / name, lossless=True) == PIXELS).all()


@pytest.mark.parametrize("suffix", ["png", "webp", "tiff"])
@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, 1), (8, 3)])
def test_exif_rotation_is_undone(tmp_path, suffix, orientation, turns):
    exif = Image.Exif()
    exif[0x0112] = orientation
    stored = Image.fromarray(np.rot90(PIXELS, turns))
    assert np.array_equal(saved_and_loaded(stored, tmp_path / f"a.{suffix}", exif=exif, lossless=True), PIXELS)


def test_a_given_image_is_rotated_once_and_left_alone(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(PIXELS).save(tmp_path / "a.jpg", exif=exif)
    with Image.open(tmp_path / "a.jpg") as given:
        assert load_image(load_image(given)).size == (6, 10)
        assert given.size == (10, 6)


@pytest.mark.parametrize(
    ("values", "suffix"),
    [
        (np.array([[0, 257, 30069, 65535]], np.uint16), "png"),
        (np.array([[0, 257, 30069, 65535]], ">u2"), "tiff"),
        (np.array([[0, 257, 30069, 65535]], np.int32), "tiff"),
        (np.array([[0, 1, 117, 255]], np.float32) / 255, "tiff"),
        (np.array([[0, 1, 117, 255]], np.uint8), "png"),
    ],
)
def test_deep_grey_is_scaled_and_not_clipped(tmp_path, values, suffix):
    pixels = saved_and_loaded(Image.fromarray(values), tmp_path / f"a.{suffix}")
    assert pixels[0].tolist() == [[value] * 3 for value in (0, 1, 117, 255)]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("mode", "colour", "options"),
    [("RGBA", (0, 0, 0, 0), {}), ("LA", (0, 0), {}), ("P", 0, {"transparency": 0}), ("L", 0, {"transparency": 0})],
)
def test_transparency_becomes_white(tmp_path, mode, colour, options):
    assert (saved_and_loaded(Image.new(mode, (2, 2), colour), tmp_path / "a.png", **options) == 255).all()


def test_cmyk(tmp_path):
    pixels = saved_and_loaded(Image.new("CMYK", (8, 8), (0, 255, 255, 0)), tmp_path / "a.jpg")
    assert np.abs(pixels[0, 0].astype(int) - (255, 0, 0)).max() < 4


def test_bad_files_are_named(tmp_path):
    Image.fromarray(PIXELS).resize((200, 200)).save(tmp_path / "whole.jpg")
    whole = (tmp_path / "whole.jpg").read_bytes()
    (tmp_path / "cut.jpg").write_bytes(whole[: len(whole) // 2])
    (tmp_path / "page.jpg").write_text("<html>404</html>")
    for name, reason in [("cut.jpg", "damaged"), ("page.jpg", "not a readable image"), ("gone.jpg", "no such file")]:
        with pytest.raises(CapzooError, match=f"^{re.escape(str(tmp_path / name))}: {reason}"):
            load_image(tmp_path / name)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("side", [int(MAX_PIXELS**0.5) + 1, 50_000])
def test_too_many_pixels_are_refused_from_the_header(tmp_path, side):
    Image.new("L", (1, 1)).save(tmp_path / "a.png")
    data = bytearray((tmp_path / "a.png").read_bytes())
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    (tmp_path / "a.png").write_bytes(data)
    with pytest.raises(CapzooError, match=f"limit of {MAX_PIXELS:,} pixels"):
        load_image(tmp_path / "a.png")


def test_find_images_ignores_litter_and_survives_a_loop(tmp_path):
    wanted = ["a b.JPG", "sub/é.webp", "z.png"]
    for name in [*wanted, "._z.png", "Thumbs.db", "__MACOSX/z.png", ".thumbnails/z.png", "notes.txt"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    os.symlink(tmp_path, tmp_path / "sub" / "loop")
    assert find_images(tmp_path) == [tmp_path / name for name in wanted]
