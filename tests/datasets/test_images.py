import io
import os
import re
import shutil
import struct
import tracemalloc
import warnings
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageCms, ImageFile, ImageOps

from capzoo.datasets.folders import unread_pictures_note
from capzoo.datasets.images import MAX_PIXELS, find_images, is_photo, load_image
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


def encoded(image, format="PNG", **options):
    image.save(buffer := io.BytesIO(), format, **options)
    return buffer.getvalue()


@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_is_undone_as_pillow_does(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    data = encoded(Image.fromarray(PIXELS), exif=exif)
    assert np.array_equal(load_image(data), ImageOps.exif_transpose(Image.open(io.BytesIO(data))))


@pytest.mark.parametrize("path", sorted(Path(__file__).with_name("cases").glob("photos/*")), ids=lambda path: path.stem)
def test_a_mistyped_exif_tag_does_not_stop_the_rotation(path):
    with Image.open(path) as stored:
        assert stored.getexif()[0x0112] == 6
        assert np.array_equal(load_image(path), np.rot90(np.asarray(stored.convert("RGB")), -1))


@pytest.mark.parametrize(
    "photo",
    [
        encoded(Image.fromarray(PIXELS)),
        bytearray(encoded(Image.fromarray(PIXELS))),
        io.BytesIO(encoded(Image.fromarray(PIXELS))),
        PIXELS,
        PIXELS / 255,
        PIXELS.astype(np.float32),
        PIXELS.astype(np.int64),
        PIXELS.astype(np.uint16) * 257,
        PIXELS.transpose(2, 0, 1),
        np.dstack([PIXELS, np.full((6, 10), 255, np.uint8)]),
    ],
    ids=lambda photo: type(photo).__name__,
)
def test_every_form_of_a_photo_gives_its_pixels(photo):
    assert is_photo(photo) and not is_photo([photo]) and not is_photo(PIXELS[None])
    assert np.array_equal(load_image(photo), PIXELS)
    assert np.array_equal(load_image(photo), PIXELS)  # a stream is read from its start


@pytest.mark.parametrize("grey", [PIXELS[..., 0], PIXELS[..., :1], PIXELS[None, ..., 0], PIXELS[..., 0].tolist()])
def test_grey_arrays(grey):
    assert np.array_equal(load_image(grey), PIXELS[..., [0, 0, 0]])


@pytest.mark.parametrize(
    ("photo", "message"),
    [
        (b"secret" * 1000, "the 6,000 bytes: not a readable image"),
        (io.StringIO("secret"), "mode 'rb'"),
        ("secret" * 1000, "^secret"),
        ({"secret": 1}, "the dict: not a photo"),
        (None, "not a photo"),
        (np.zeros((2, 6, 10, 3)), r"shape \(2, 6, 10, 3\): not one photo"),
        (np.zeros((6, 10, 5)), "not one photo"),
        (np.zeros((0, 10, 3)), "no pixels"),
        (PIXELS / 64 - 2, "before any normalisation"),
        (np.full((6, 10), np.nan), "from nan"),
    ],
    ids=range(10),
)
def test_what_is_no_photo_is_refused_without_its_contents(photo, message):
    with pytest.raises(CapzooError, match=message) as refusal:
        load_image(photo)
    assert len(str(refusal.value)) < 200


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_named_and_never_opened(tmp_path):
    os.mkfifo(tmp_path / "x.jpg")
    with pytest.raises(CapzooError, match=r"x\.jpg: a pipe"):
        load_image(tmp_path / "x.jpg")


def test_a_photo_that_exhausts_memory_is_named(tmp_path, monkeypatch):
    def exhausted(image):
        raise MemoryError

    Image.fromarray(PIXELS).save(tmp_path / "a.png")
    monkeypatch.setattr(ImageFile.ImageFile, "load", exhausted)
    with pytest.raises(CapzooError, match=r"a\.png: there is not enough memory"):
        load_image(tmp_path / "a.png")


@pytest.mark.filterwarnings("error")
def test_pillows_warning_is_avoided_without_touching_the_filters_that_threads_share(monkeypatch):
    data = encoded(Image.fromarray(PIXELS))
    with monkeypatch.context() as patch:
        patch.setattr(Image, "MAX_IMAGE_PIXELS", 40)
        patch.delattr(warnings, "catch_warnings")
        assert load_image(data).size == (10, 6)


def test_only_big_jpegs_are_decoded_at_reduced_size():
    big, usual = (encoded(Image.new("L", size, 90), "JPEG") for size in [(2800, 1600), (2000, 1600)])
    assert load_image(big, for_size=224).size == (1400, 800)
    assert load_image(big).size == (2800, 1600)
    assert load_image(usual, for_size=224).size == (2000, 1600)


def test_heic_is_found_and_turned_upright_once(tmp_path):
    shutil.copy(Path(__file__).with_name("cases") / "turned.heic", tmp_path / "IMG_1.HEIC")  # red, then blue
    (path,) = find_images(tmp_path)
    photo = load_image(path)
    assert photo.size == (32, 64)
    assert np.allclose([photo.getpixel((16, 8)), photo.getpixel((16, 56))], [(255, 0, 0), (0, 0, 255)], atol=8)


@pytest.mark.parametrize("mode", ["RGB", "RGBA"])
def test_a_colour_profile_is_applied_once(mode):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"----").replace(b"bXYZ", b"rXYZ").replace(b"----", b"bXYZ")
    swapped = swapped.replace("sRGB".encode("utf-16-be"), "sBGR".encode("utf-16-be"))
    image = Image.fromarray(PIXELS).convert(mode)
    assert np.allclose(load_image(load_image(encoded(image, icc_profile=swapped))), PIXELS[..., ::-1], atol=2)
    for harmless in (srgb, b"damaged"):
        assert np.array_equal(load_image(encoded(image, icc_profile=harmless)), PIXELS)


def test_pictures_in_other_formats_are_named(tmp_path):
    for name in ["a.jpg", "notes.txt"]:
        (tmp_path / name).touch()
    assert unread_pictures_note(tmp_path) is None
    for name in ["b.CR2", "c.svg"]:
        (tmp_path / name).touch()
    assert "passed over b.CR2, c.svg" in unread_pictures_note(tmp_path)


def test_many_raw_files_are_counted_and_not_held(tmp_path):
    for folder in range(50):
        (tmp_path / f"{folder:02}").mkdir()
        for photo in range(100):
            (tmp_path / f"{folder:02}" / f"{photo:02}.NEF").touch()
    tracemalloc.start()
    note = unread_pictures_note(tmp_path)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert "04.NEF and 4,995 more, in formats" in note
    assert peak < 150_000  # a list of their paths takes over a megabyte


FILES = Path(__file__).with_name("cases") / "files"


def colours(photo):
    return {colour for _, colour in load_image(photo).getcolors(2**16)}


@pytest.mark.parametrize(("ink", "ground"), [("white", 128), ("#f4f4f0", 128), ("black", 255), ("red", 255)])
@pytest.mark.parametrize("format", ["PNG", "GIF"])
def test_a_shape_on_a_transparent_ground_stays_visible(ink, ground, format):
    logo = Image.new("RGBA", (16, 16), (255, 255, 255, 0))
    logo.paste(ink, (4, 4, 12, 12))
    assert colours(encoded(logo, format)) == {(ground,) * 3, logo.getpixel((8, 8))[:3]}
    assert len(colours(FILES / "white_on_transparent/white_logo.png")) == 2


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("format", ["PNG", "TIFF"])
def test_fewer_bits_in_sixteen_fill_the_range(bits, format):
    values = np.array([[2**bits // 4, 2**bits - 1]], np.uint16)
    assert colours(encoded(Image.fromarray(values), format)) == colours(values) == {(64,) * 3, (255,) * 3}
    assert colours(FILES / "twelve_bits_in_sixteen/g12.png") == {(64,) * 3, (255,) * 3}


def chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def test_twelve_bits_of_colour_are_not_black():
    header, row = struct.pack(">IIBBBBB", 1, 1, 16, 2, 0, 0, 0), struct.pack(">BHHH", 0, 4095, 0, 4095)
    png = b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(row)) + chunk(b"IEND", b"")
    assert colours(png) == {(255, 0, 255)}


def test_a_pngs_metadata_does_not_make_it_damaged():
    assert colours(FILES / "png_large_metadata/big_xmp.png") == {(200, 30, 30), (20, 20, 220)}
    png = encoded(Image.fromarray(PIXELS))
    for extra in (chunk(b"iCCP", b"x\0\0" + zlib.compress(bytes(2**21))), chunk(b"tEXt", b"a\0b")[:-1] + b"?"):
        assert np.array_equal(load_image(png[:33] + extra + png[33:]), PIXELS)
    with pytest.raises(CapzooError, match="damaged"):
        load_image(png[:-60])


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
def test_a_jpeg_may_lack_its_end_marker_but_no_pixels(options):
    case = (FILES / "jpeg_without_end_marker/noeoi.jpg").read_bytes()
    assert load_image(case) == load_image(case + b"\xff\xd9")
    whole = encoded(Image.fromarray(np.tile(PIXELS, (8, 4, 1))), "JPEG", **options)
    assert load_image(whole[:-2]) == load_image(whole[:-1]) == load_image(whole)
    for lost in range(12, len(whole) - 20):
        with pytest.raises(CapzooError, match="damaged"):
            load_image(whole[:-lost])


def test_a_thumbnail_is_never_taken_for_the_photo():
    raw = FILES / "raw_named_in_captions/data/DSC_0000.NEF"
    for photo in (raw, raw.read_bytes()):
        with pytest.raises(CapzooError, match="raw file"):
            load_image(photo)


def test_only_photos_that_decode_differently_have_a_new_version():
    plain, logo = encoded(Image.fromarray(PIXELS), "JPEG"), FILES / "white_on_transparent/white_logo.png"
    photos = [plain, logo, FILES / "twelve_bits_in_sixteen/g12.png"]
    assert [load_image(photo).info["decoding_version"] for photo in photos] == [1, 2, 2]
