"""`no_repeat_words` through the commands and Python, and in models that were stored without it."""

import json
from pathlib import Path

import pytest

import capzoo
from capzoo.datasets.scenes import scenes_corpus
from capzoo.registry.card import measuring_command
from capzoo.text.tokens import FUNCTION_WORDS

RELEASED = Path(__file__).parents[1] / "fixtures" / "format-1" / "registry" / "tiny-xlan"


def repeats(caption):
    content = [word for word in caption.split() if word not in FUNCTION_WORDS]
    return len(set(content)) < len(content)


def test_a_model_keeps_no_repeat_words_and_an_explicit_option_beats_it(capzoo_cli):
    fit = "--model.width 16 --model.heads 2 --trainer.max_steps 1 --trainer.limit_val_batches 1"
    options = "--trainer.accelerator cpu --no_repeat_words true --min_length 15 --max_length 15"
    capzoo_cli("fit", "--config", "zoo/xlan.yaml", *fit.split(), *options.split())
    capzoo_cli("export", "runs/xlan/version_0", "bundle")
    photo, model = scenes_corpus(0, 0, 1).splits["test"][0].path, capzoo.load("bundle")
    (once,), (free,) = model.caption([photo]), model.caption([photo], no_repeat_words=False)
    assert (repeats(once), repeats(free)) == (False, True)
    command = ["caption", photo, "--model", "bundle", "--device", "cpu", "--json"]
    for words, expected in (([], once), (["--no_repeat_words", "false"], free)):
        assert json.loads(capzoo_cli(*command, *words).out)[0]["caption"] == expected


@pytest.mark.parametrize("tested_with", [False, True])
def test_a_released_model_lacks_the_option_and_has_it_off(tested_with):
    description = json.loads((RELEASED / "model.json").read_text())
    assert "no_repeat_words" not in description["decoding"]
    assert capzoo.load(RELEASED).decoding.no_repeat_words is False
    description["scores"] = {"test": {"dataset": "scenes", "decoding": {"no_repeat_words": tested_with}}}
    assert ("--no_repeat_words" in measuring_command("tiny-xlan", description, "test")) == tested_with
