"""Caption photos with the model in this folder. It needs only `pip install onnxruntime numpy pillow`.

If the folder has a tokenizer.json, also install `tokenizers`.
From a shell, run `python caption.py PHOTO_OR_FOLDER... [--json]`. From Python, call `Captioner().caption("dog.jpg")`.
The vocabulary, the preprocessing and the decoding options are in captioner.json, where you may change the options.
"""

import argparse
import io
import json
import os
import re
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # its official builds report their use, with a device id

import numpy as np
import onnxruntime
from PIL import Image, ImageCms, ImageOps

PAD, START, END, UNKNOWN, FIRST_WORD = range(5)
SUFFIXES = ".jpg .jpeg .jpe .jfif .png .webp .tif .tiff .bmp .gif .avif .heic .heif .hif".split()
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF")  # some of Pillow's others start outside programs
LITTER = (".", "~$", "__MACOSX", "@eaDir", "$RECYCLE.BIN")

Tensors = dict[str, np.ndarray]


class Captioner:
    def __init__(self, folder: str | Path = Path(__file__).parent, threads: int = 0) -> None:
        self.settings = json.loads(Path(folder, "captioner.json").read_bytes())
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.add_session_config_entry("session.force_spinning_stop", "1")  # the graphs take turns on the same cores
        self.graphs = {
            name: onnxruntime.InferenceSession(Path(folder, f"{name}.onnx"), options, ["CPUExecutionProvider"])
            for name in ("backbone", "encoder", "decoder")
        }
        self.tokenizer = None
        if "words" not in self.settings["vocabulary"]:
            from tokenizers import Tokenizer

            self.tokenizer = Tokenizer.from_file(str(Path(folder, "tokenizer.json")))

    def caption(self, photo: Any) -> str:
        """The caption of a photo, given as a path or an open binary file. Several threads may call this at once."""
        return self.caption_with_score(photo)[0]

    def caption_with_score(self, photo: Any) -> tuple[str, float]:
        """The caption and its log-probability. The photo may also be an upright PIL image."""
        pixels = read_pixels(photo, self.settings["preprocessing"])
        words, score = self.search(self.run("backbone", {"pixels": pixels[None]}))
        options = self.settings["decoding"]
        length = min(len(words) + 1, options["max_length"])
        return self.text(words), score * length ** options["length_penalty"]

    def text(self, words: list[int]) -> str:
        if self.tokenizer:
            return " ".join(self.tokenizer.decode([word - FIRST_WORD for word in words]).split())
        return join_words(words, self.settings["vocabulary"])

    def search(self, features: Tensors) -> tuple[list[int], float]:
        tensors = self.run("encoder", features)
        return beam_search(lambda words, parents: self.step(tensors, words, parents), self.settings)

    def step(self, tensors: Tensors, words: list[int], parents: list[int]) -> np.ndarray:
        """Add each word to its parent beam, and update the state in `tensors`. Gives log-probabilities (beams, V)."""
        inputs = {name: x[parents] if name.startswith("state.") else x for name, x in tensors.items()}
        outputs = self.run("decoder", inputs | {"words": np.array([words], np.int64)})
        log_probs = outputs.pop("log_probs")
        tensors.update({name.removeprefix("next_"): x for name, x in outputs.items()})
        return log_probs

    def run(self, graph: str, inputs: Tensors) -> Tensors:
        session = self.graphs[graph]
        return dict(zip([output.name for output in session.get_outputs()], session.run(None, inputs), strict=True))


def beam_search(step: Callable[[list[int], list[int]], np.ndarray], settings: Any) -> tuple[list[int], float]:
    """The best caption's words and score. A caption finishes when its end token is among a step's best choices."""
    width, limit, penalty = (settings["decoding"][name] for name in ("beam_size", "max_length", "length_penalty"))
    best: tuple[list[int], float] = [], -np.inf
    beams, scores, parents = [[START]], [0.0], [0]
    for length in range(1, limit + 1):
        log_probs = step([beam[-1] for beam in beams], parents)
        for beam, row in zip(beams, log_probs, strict=True):
            forbid(row, beam[1:], settings)
        totals = (log_probs + np.array(scores, np.float32)[:, None]).ravel()
        count = min(2 * width, totals.size)  # at most half of these end, which leaves a full beam
        choices = np.argpartition(-totals, count - 1)[:count]
        earlier, beams, scores, parents = beams, [], [], []
        for rank, choice in enumerate(choices[np.argsort(-totals[choices])].tolist()):
            (parent, word), total = divmod(choice, log_probs.shape[1]), float(totals[choice])
            if (word == END or length == limit) and rank < width and total / length**penalty > best[1]:
                best = earlier[parent][1:] + ([] if word == END else [word]), total / length**penalty
            if word != END and len(beams) < width:
                beams.append([*earlier[parent], word])
                scores.append(total)
                parents.append(parent)
        if scores[0] / limit**penalty <= best[1]:  # scores only fall, so no beam can catch up
            break
    return best


def forbid(log_probs: np.ndarray, said: list[int], settings: Any) -> None:
    """Set to -inf the log-probabilities (V,) of the words that may not follow those `said`."""
    options, banned = settings["decoding"], [PAD, START, UNKNOWN]
    if n := options["no_repeat_ngram_size"]:
        last = said[len(said) - n + 1 :]
        banned += [said[i + n - 1] for i in range(len(said) - n + 1) if said[i : i + n - 1] == last]
    if options["no_repeat_words"]:
        banned += set(said).difference(settings["vocabulary"]["repeatable"])
    log_probs[banned] = -np.inf
    if len(said) < options["min_length"]:  # a caption ends early only if every word is banned
        log_probs[END] = -np.inf if log_probs[UNKNOWN:].max() > -np.inf else np.finfo(np.float16).min


def join_words(words: list[int], vocabulary: Any) -> str:
    text = vocabulary["separator"].join(vocabulary["words"][word] for word in words)
    return re.sub(vocabulary["remove"], "", text)


def read_pixels(photo: Any, preprocessing: Any) -> np.ndarray:
    """The whole photo, upright, and resized to (S, S, 3)."""
    size, method = preprocessing["size"], Image.Resampling[preprocessing["interpolation"].upper()]
    image = photo if isinstance(photo, Image.Image) else open_upright(photo, size)
    return np.asarray(to_srgb(image).resize((size, size), method))


def open_upright(photo: Any, size: int) -> Image.Image:
    formats = [name for name in FORMATS if name in Image.registered_extensions().values()]
    with Image.open(photo, formats=formats) as image:
        if image.width * image.height > 4_000_000:
            image.draft(None, (3 * size, 3 * size))  # a large JPEG decodes several times faster at a reduced size
        image.load()
        with suppress(Exception):  # Pillow turns the picture first, and may then fail on tags that are mistyped
            ImageOps.exif_transpose(image, in_place=True)
    return image


def to_srgb(image: Image.Image) -> Image.Image:
    """In 8 bits, and on a background where it is transparent."""
    profile = image.info.get("icc_profile")
    if image.mode == "F" or image.mode.startswith("I"):  # Pillow would clip deep grey, which may have 10 to 16 bits
        values = np.nan_to_num(np.asarray(image, np.float32), posinf=0, neginf=0)
        values = values - values.min() if values.min() < -0.25 * values.max() else values
        peak = float(values.max()) / (1.05 if image.mode == "F" else 1)
        white = next((white for white in (1, 255, 1023, 4095, 16383, 65535) if peak <= white), peak)
        image = Image.fromarray((values * (255 / white)).round().clip(0, 255).astype(np.uint8))
    alpha = image.convert("RGBA").getchannel("A") if image.has_transparency_data else None
    if alpha or image.mode not in ("RGB", "L", "CMYK"):
        image = image.convert("RGBA").convert("RGB")
    with suppress(OSError, ValueError, ImageCms.PyCMSError):  # viewers ignore a damaged colour profile too
        if profile and not ImageCms.getProfileDescription(io.BytesIO(profile)).startswith("sRGB"):
            srgb = ImageCms.createProfile("sRGB")
            image = ImageCms.buildTransform(io.BytesIO(profile), srgb, image.mode, "RGB").apply(image)
    image = image.convert("RGB")
    return Image.composite(image, Image.new("RGB", image.size, background(image, alpha)), alpha) if alpha else image


def background(image: Image.Image, alpha: Image.Image) -> str:
    """White, or grey where much of the outline is white too, as that of a white logo is."""
    padded = np.pad(opacity := np.asarray(alpha), 1, "edge")
    around = np.minimum.reduce([padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:]])
    outline = np.asarray(image.convert("L"))[(opacity > 32) & (around < 224)]
    return "grey" if outline.size and (outline > 225).mean() > 0.25 else "white"


def find_photos(path: Path) -> list[Path]:
    """The photos under a folder, or else the path itself."""
    if not path.is_dir():
        return [path]
    found = (file for file in path.rglob("*") if file.suffix.lower() in SUFFIXES and file.is_file())
    return sorted(file for file in found if not any(part.startswith(LITTER) for part in file.relative_to(path).parts))


def main() -> int:
    parser = argparse.ArgumentParser(description="Caption photos with the model in this script's folder.")
    parser.add_argument("paths", metavar="PHOTO_OR_FOLDER", nargs="+", help="subfolders are searched too")
    parser.add_argument("--json", action="store_true", help='print [{"image": ..., "caption": ...}]')
    parser.add_argument("--threads", metavar="N", type=int, default=0, help="default: one for each core")
    options = parser.parse_intermixed_args()
    sys.stdout.reconfigure(encoding="utf-8", errors="replace")  # type: ignore[union-attr]
    found = {path: find_photos(Path(path).expanduser()) for path in options.paths}
    photos, records, status = [photo for path in options.paths for photo in found[path]], [], 0
    for path in (path for path in found if not found[path]):
        print(f"{path}: no photos in this folder", file=sys.stderr)
        status = 1
    # A core with a photo of its own does more than cores that share one.
    workers = max(1, min(options.threads or os.cpu_count() or 1, len(photos)))
    captioner, pool = Captioner(threads=options.threads if workers == 1 else 1), ThreadPoolExecutor(workers)
    try:
        for photo, future in zip(photos, [pool.submit(captioner.caption, photo) for photo in photos], strict=True):
            try:
                records.append({"image": str(photo), "caption": future.result()})
            except Exception as error:  # Pillow's decoders raise many kinds
                print(f"{photo}: {getattr(error, 'strerror', None) or f'not readable ({error})'}", file=sys.stderr)
                status = 1
            else:
                if not options.json:
                    print(f"{photo}: {records[-1]['caption']}", flush=True)
    except KeyboardInterrupt:  # what is done is kept
        status = 130
    finally:
        pool.shutdown(cancel_futures=True)
    if options.json:
        print(json.dumps(records, indent=1))
    return status


if __name__ == "__main__":
    sys.exit(main())
