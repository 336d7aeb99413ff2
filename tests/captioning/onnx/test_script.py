"""The exported caption.py against capzoo's own decoding and reading of photos, with no export."""

import io
import itertools
import subprocess
import sys
from dataclasses import asdict

import numpy as np
import pytest
import torch
from PIL import Image, ImageCms

from capzoo.captioning.onnx import caption
from capzoo.captioning.onnx.export import describe_vocabulary
from capzoo.datasets.formats.names import IMAGE_SUFFIXES
from capzoo.datasets.images import find_images
from capzoo.decoding.decode import decode
from capzoo.decoding.options import Decoding
from capzoo.decoding.steps import Step
from capzoo.encoders.config import Preprocessing
from capzoo.encoders.pixels import read_pixels
from capzoo.text.tokenizer import TOKENIZERS
from capzoo.text.tokens import END, FIRST_WORD
from capzoo.text.vocabulary import Vocabulary


class Table:
    """A model whose logits are looked up by a hash of all the earlier words."""

    def __init__(self, words, seed):
        self.vocabulary = Vocabulary(words)
        self.logits = 2 * torch.randn(997, len(self.vocabulary), generator=torch.Generator().manual_seed(seed))
        self.logits[:, END] -= seed % 4

    def start(self, memory, rows):
        return {"hash": torch.zeros(rows.count, dtype=torch.long)}

    def step(self, words, state, memory=None, rows=None):
        hashes = (31 * state["hash"] + words) % 997
        return Step(self.logits[hashes], {"hash": hashes}, {})


def search_by_script(model, options):
    state = {"hash": torch.zeros(1, dtype=torch.long)}

    def step(words, parents):
        logits, after, _ = model.step(torch.tensor(words), {"hash": state["hash"][parents]})
        state.update(after)
        return logits.log_softmax(-1).numpy()

    return caption.beam_search(step, {"decoding": asdict(options), "vocabulary": describe_vocabulary(model.vocabulary)})


@pytest.mark.parametrize("words", ["a dog 's red ball on grass", "dog red"])
def test_the_search_finds_capzoos_caption_under_every_option(words):
    choices = {
        "beam_size": (1, 3, 12),
        "max_length": (4, 9),
        "min_length": (0, 4),
        "length_penalty": (0, 1.5),
        "no_repeat_ngram_size": (0, 1, 2, 3),
        "no_repeat_words": (False, True),
    }
    for seed, values in enumerate(itertools.product(*choices.values())):
        model, options = Table(words.split(), seed // 3), Decoding(**dict(zip(choices, values, strict=True)))
        wanted = decode(model, {"image": torch.zeros(1)}, options)
        found, score = search_by_script(model, options)
        assert score == pytest.approx(wanted.scores.item(), rel=1e-5), options
        if score > -1000:  # a forced end costs so much that float32 no longer tells the captions apart
            assert found == [word for word in wanted.words[0, 0].tolist() if word > END], options


@pytest.mark.parametrize("tokenizer", TOKENIZERS)
def test_words_are_joined_as_the_vocabulary_joins_them(tokenizer):
    vocabulary = Vocabulary("""a The dog 's is n't 're , . ! ( ) " - 犬 é 2""".split(), tokenizer)
    for words in np.random.default_rng(0).integers(FIRST_WORD, len(vocabulary), (200, 8)).tolist():
        assert caption.join_words(words, describe_vocabulary(vocabulary)) == vocabulary.text(words)


def noise(*shape, top=256, dtype=np.uint8):
    return Image.fromarray(np.random.default_rng(0).uniform(0, top, (30, 40, *shape)).astype(dtype))


def turned(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return {"exif": exif}


def swapped_profile():
    """sRGB under another name, with its red and blue primaries exchanged."""
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    profile = profile.replace(b"rXYZ", b"____").replace(b"bXYZ", b"rXYZ").replace(b"____", b"bXYZ")
    return profile.replace("sRGB".encode("utf-16-be"), "sBGR".encode("utf-16-be"))


PHOTOS = {
    **{f"turned-{n}.jpg": (noise(3), turned(n)) for n in range(10)},
    "turned.tif": (noise(3), turned(6)),
    "turned.png": (noise(4), turned(8)),
    "grey.jpg": (noise(), {}),
    "cmyk.jpg": (noise(3).convert("CMYK"), {}),
    "large.jpg": (noise(3).resize((2400, 1800), Image.Resampling.NEAREST), {}),
    "alpha.webp": (noise(4), {}),
    "grey-alpha.png": (noise(2), {}),
    "palette.gif": (noise(3).quantize(8), {"transparency": 2}),
    "bilevel.png": (noise().convert("1"), {}),
    "16-bit.png": (noise(top=65536, dtype=np.uint16), {}),
    "dark-16-bit.png": (noise(dtype=np.uint16), {}),
    "12-bit.png": (noise(top=4096, dtype=np.uint16), {}),
    "white-logo.png": (Image.merge("LA", [Image.new("L", noise().size, 255), noise()]), {}),
    "32-bit.tif": (noise(top=60000, dtype=np.int32), {}),
    "float.tif": (noise(top=1, dtype=np.float32), {}),
    "profile.jpg": (noise(3), {"icc_profile": swapped_profile()}),
    "profile.png": (noise(4), {"icc_profile": swapped_profile()}),
    "damaged-profile.jpg": (noise(3), {"icc_profile": b"nonsense"}),
}


@pytest.mark.parametrize("name", PHOTOS)
def test_a_photo_gives_capzoos_pixels(name, tmp_path):
    image, details = PHOTOS[name]
    image.save(tmp_path / name, **details)
    preprocessing = Preprocessing(24, (), (), "bicubic", False)
    wanted = read_pixels(str(tmp_path / name), preprocessing).permute(1, 2, 0).numpy()
    for photo in (tmp_path / name, io.BytesIO((tmp_path / name).read_bytes())):
        np.testing.assert_array_equal(caption.read_pixels(photo, asdict(preprocessing)), wanted)


def test_photos_with_mistyped_tags_give_capzoos_pixels(shared):
    preprocessing = Preprocessing(24, (), (), "bilinear", False)
    for path in find_images(shared / "cases" / "photos"):
        wanted = read_pixels(str(path), preprocessing).permute(1, 2, 0).numpy()
        np.testing.assert_array_equal(caption.read_pixels(path, asdict(preprocessing)), wanted)


def test_a_folder_gives_the_photos_that_capzoo_finds(tmp_path):
    names = ["B.JPG", "sub/c.png", "d.jpg/e.png", "notes.txt", "._a.jpg", ".thumbnails/a.jpg", "__MACOSX/a.jpg"]
    for name in [*names, *(f"a{suffix}" for suffix in IMAGE_SUFFIXES)]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert caption.find_photos(tmp_path) == find_images(tmp_path)
    assert len(find_images(tmp_path)) == 3 + len(IMAGE_SUFFIXES)


def test_telemetry_is_off_before_onnxruntime_is_imported():
    code = """
import os, runpy, sys
def stop(event, about):
    if event == "import" and about[0] == "onnxruntime":
        sys.exit(os.getenv("ORT_DISABLE_TELEMETRY"))
sys.addaudithook(stop)
os.environ.pop("ORT_DISABLE_TELEMETRY", None)
runpy.run_path(sys.argv[1])
"""
    assert subprocess.run([sys.executable, "-c", code, caption.__file__], capture_output=True).stderr.strip() == b"1"
