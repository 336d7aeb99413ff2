import json
import shutil
from pathlib import Path

import pytest

from capzoo.cli.main import main
from capzoo.datasets.scenes import scenes_corpus
from support.training import TEST, TRAIN, VAL, run_in, small_fit


@pytest.fixture(scope="session")
def few_scenes(tmp_path_factory, private_cache):
    """A dataset folder whose images have from two to five captions, of unequal length."""
    root, images = tmp_path_factory.mktemp("few_scenes"), []
    (root / "images").mkdir()
    for split, examples in scenes_corpus(TRAIN, VAL, TEST).splits.items():
        for i, example in enumerate(examples):
            shutil.copy(example.path, root / "images")
            sentences = [{"raw": caption} for caption in example.captions[: 2 + i % 4]]
            images.append({"filename": Path(example.path).name, "split": split, "sentences": sentences})
    (root / "dataset.json").write_text(json.dumps({"images": images}))
    return root


@pytest.fixture(scope="session")
def finished_run(tmp_path_factory, few_scenes):
    """Gives the run of `small_fit` with some options, never stopped. Do not write in it."""
    runs = {}

    def run(options=""):
        if options not in runs:
            root = tmp_path_factory.mktemp("finished")
            assert main([*small_fit(few_scenes, options), "--trainer.default_root_dir", str(root)]) == 0
            runs[options] = run_in(root)
        return runs[options]

    return run
