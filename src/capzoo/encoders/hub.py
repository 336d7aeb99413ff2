"""Pretrained networks from the Hugging Face Hub, or from a folder. `transformers` is imported on first use."""

import hashlib
import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download, snapshot_download, try_to_load_from_cache

from capzoo.errors import CapzooError, first_line

# The commits that the zoo's models and the published scores were made with. Any other name is pinned at its first use.
PINNED = {
    "HuggingFaceTB/SmolVLM-256M-Instruct": "d039ab0d4b9311b617e8ffec1d06c8464364aeb3",
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "google/siglip-base-patch16-224": "7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed",
    "timm/resnet50.a1_in1k": "767268603ca0cb0bfe326fa87277f19c419566ef",
}
# Where one of these is not on disk, `transformers` silently takes another end token, or an empty vocabulary.
_SMALL_FILES = ["*.json", "*.jinja", "*.txt", "*.model"]


def is_hub_name(name: str) -> bool:
    """`owner/model`, or the path of a folder that `save_pretrained` wrote. timm's names have no slash."""
    return ("/" in name or os.sep in name) and not name.startswith(("hf-hub:", "local-dir:"))


def hub_file(name: str, file: str, revision: str | None = None) -> Path:
    """A file of a model, which is downloaded once, with a progress bar. After that no server is asked."""
    if os.path.isdir(name):
        return Path(name, file)
    revision = revision or PINNED.get(name)
    cached = try_to_load_from_cache(name, file, revision=revision)
    return Path(cached if isinstance(cached, str) else hf_hub_download(name, file, revision=revision))


def read_config(name: str, revision: str | None = None) -> dict[str, Any]:
    return json.loads(hub_file(name, "config.json", revision).read_bytes())


def commit(name: str, revision: str | None = None) -> str | None:
    """The commit that a revision stands for, so that all of a model's files match. A folder has none."""
    return None if os.path.isdir(name) else hub_file(name, "config.json", revision).parent.name


def pin(name: str) -> str:
    """What identifies a model's weights for good: its commit or, for a folder, a hash of its files of weights."""
    if found := commit(name):
        return found
    digests = hashlib.sha256()
    for path in sorted([*Path(name).glob("*.safetensors"), *Path(name).glob("*.bin")]):
        with path.open("rb") as file:
            digests.update(hashlib.file_digest(file, "sha256").digest())
    return digests.hexdigest()[:40]


def from_hub(load: Any, name: str, revision: str | None = None, **options: Any) -> Any:
    """Call a loader of `transformers`, such as a `from_pretrained`. It goes online only for what is not on disk."""
    folder, options = name, options | {"trust_remote_code": False}
    with quiet(bars=False):
        if revision := commit(name, revision):
            folder = snapshot_download(name, revision=revision, allow_patterns=_SMALL_FILES)
        # Given the name, it would ask the Hub for an adapter. Its error depends on the file that is missing.
        with suppress(OSError, ValueError, TypeError):
            return load(folder, local_files_only=True, **options)
    with quiet(bars=sys.stderr.isatty()):
        return load(name, revision=revision, **options)


def load_pretrained(model_class: Any, name: str, revision: str | None = None, **options: Any) -> Any:
    """The part of a model that `model_class` stands for, in eval mode, with none of its weights missing."""
    options = {"dtype": "float32", "attn_implementation": "sdpa"} | options  # a config could name a kernel to download
    model, report = from_hub(model_class.from_pretrained, name, revision, output_loading_info=True, **options)
    if report["missing_keys"]:
        raise ValueError(f"its files lack {min(report['missing_keys'])}")
    return model


@contextmanager
def loading(what: str, to_check: str = "the name") -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the hub client, timm, transformers and safetensors each raise their own kinds
        raise CapzooError(
            f"Could not load {what}: {first_line(error)}\n"
            f"Check {to_check}. The first use needs a connection to huggingface.co."
        ) from error


@contextmanager
def quiet(*, bars: bool) -> Iterator[None]:
    """Loading one tower of two would list every weight of the other as unexpected."""
    from transformers.utils import logging

    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    if had_bars and not bars:
        logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_bars and not bars:
            logging.enable_progress_bar()
