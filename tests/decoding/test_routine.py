import io
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from lightning.pytorch import Trainer
from PIL import Image

import capzoo
from capzoo.data.photos import PhotoReader
from capzoo.datasets.scenes import scenes_corpus
from capzoo.decoding.results import Candidate
from capzoo.metrics.scorer import Scorer
from capzoo.models.ensemble import Ensemble
from capzoo.models.module import CaptionModule
from capzoo.text.tokens import END
from support.datasets import karpathy_dataset, region_folder
from support.models import CPU, REGION_WIDTH, TINY, forced_logits, tiny_model

QUIET = {"accelerator": "cpu", "logger": False, "enable_checkpointing": False, "enable_progress_bar": False}


@pytest.fixture
def photos():
    return [example.path for example in scenes_corpus(0, 6, 0).splits["val"]]


def scores(model, photos, **options):
    return [result.log_probability for result in model.caption_results(photos, max_length=4, **options)]


def test_a_photo_may_come_in_any_form(photos):
    path = Path(photos[0])
    with path.open("rb") as file:
        forms = [path, str(path), Image.open(path), path.read_bytes(), file, np.array(Image.open(path))]
        *same, other = scores(tiny_model("pat"), [*forms, photos[1]])
    assert same == pytest.approx([same[0]] * 6, abs=1e-5) and other != pytest.approx(same[0], abs=1e-5)


@pytest.mark.parametrize("options", [{"beam_size": 1}, {"n_best": 3}, {"n_best": 2, "length_penalty": 1.5}])
@torch.no_grad()
def test_the_log_probability_is_that_of_the_caption(photos, options):
    model = tiny_model("xlan", regions=False)
    (result,) = model.caption_results(photos[:1], max_length=5, **options)
    words = np.array([[*map(model.vocabulary.ids.get, result.caption.split()), END][:5]])
    pixels = {"pixels": PhotoReader(model.all_inputs).read(photos[0])[0][None]}
    log_probs = forced_logits(model, pixels, words, np.array([0]))[0].log_softmax(-1)
    assert result.log_probability == pytest.approx(log_probs[range(words.size), words[0]].sum().item(), abs=1e-4)
    assert (result.image, result.n_best[0].caption) == (photos[0], result.caption)
    assert len(result.n_best) == options.get("n_best", 1)


def test_a_bad_photo_is_named_without_its_bytes(photos):
    model, mixed = tiny_model("pat"), [photos[0], b"secret" * 100, io.BytesIO(b"x"), photos[1]]
    with pytest.raises(capzoo.CapzooError, match=r"^the 600 bytes: not a readable"):
        model.caption(mixed)
    first, *errors, last = model.caption_results(mixed, return_errors=True)
    assert [type(error) for error in errors] == [capzoo.CapzooError] * 2
    assert [first.caption, last.caption] == model.caption(photos[:2])
    with pytest.raises(capzoo.CapzooError, match="list"):
        model.caption(b"one photo")


@pytest.mark.parametrize("error", [MemoryError(), torch.OutOfMemoryError(), RuntimeError("can't allocate memory")])
def test_a_photo_that_exhausts_memory_costs_no_other_its_caption(photos, monkeypatch, error):
    model = tiny_model("pat")
    expected, memory_of = model.caption(photos), model.memory_of
    fatal = PhotoReader(model.all_inputs).read(photos[2])[0]

    def limited(activations):
        if any(map(fatal.equal, activations[0]["pixels"])):
            raise error
        return memory_of(activations)

    monkeypatch.setattr(model, "memory_of", limited)
    found = model.caption_results(photos, return_errors=True)
    assert str(found.pop(2)).startswith(f"{photos[2]}: there is not enough memory")
    assert [result.caption for result in found] == expected[:2] + expected[3:]


def test_a_beam_search_that_finds_no_finite_caption_says_so(photos):
    model = tiny_model("pat")
    model.output.bias.data.fill_(torch.nan)
    with pytest.raises(capzoo.CapzooError, match="not finite"):
        model.caption(photos[:1], beam_size=3)


def test_caption_takes_features_as_explain_does(tmp_path):
    root, regions = karpathy_dataset(tmp_path / "data"), region_folder(tmp_path / "regions", width=REGION_WIDTH)
    model, paths = tiny_model("xlan"), sorted(root.glob("images/*"))
    assert model.caption(paths, features=regions) == [e.caption for e in capzoo.explain(model, paths, features=regions)]


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("names", [["pat"], ["sca_cs_3"], ["glied", "xlan"]])
def test_threads_get_the_results_of_one_and_never_see_the_mode_change(photos, names, training):
    members = [tiny_model(name, regions=False) for name in names]
    model = members[0] if len(members) == 1 else Ensemble(members).eval()
    expected, modes, together = [scores(model, [photo]) for photo in photos[:4]], [], threading.Barrier(4, timeout=60)

    def meet(*_):
        together.wait()  # so that all four are inside the shared backbone at once
        modes.append((model.training, members[0].output.training))

    model.train(training)
    members[0].backbone.features[3].register_forward_hook(meet)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda photo: scores(model, [photo]), photos[:4])) == expected
    assert modes == [(training, training)] * 4


def test_a_trainer_predicts_typed_results_for_a_folder_of_photos(tmp_path):
    model, folder = tiny_model("pat"), karpathy_dataset(tmp_path / "data") / "images"
    batches = Trainer(**QUIET).predict(model, capzoo.CaptionDataModule(folder, batch_size=5))
    found = {result.image: result.log_probability for batch in batches for result in batch}
    expected = model.caption_results(sorted(folder.iterdir()))
    assert found == pytest.approx({Path(result.image).name: result.log_probability for result in expected}, abs=1e-4)


def test_a_model_needs_no_step(tmp_path):
    class Brightest(CaptionModule):
        all_inputs = tiny_model("pat").all_inputs

        def caption_batch(self, activations, options, explain):
            channels = activations[0]["pixels"].float().mean((2, 3)).argmax(1)
            texts = [f"a {('red', 'green', 'blue')[channel]} picture" for channel in channels]
            return [capzoo.CaptionResult(text, 0.0, [Candidate(text, 0.0)]) for text in texts]

    root = karpathy_dataset(tmp_path / "data")
    assert Brightest().to(CPU).caption([root / "images/1.png"]) == ["a green picture"]
    (logged,) = Trainer(**QUIET).test(Brightest(), capzoo.CaptionDataModule(root, cache=False), verbose=False)
    assert logged["test/bleu1"] == pytest.approx(1)


def test_the_test_command_scores_once(capzoo_cli, trained_run, monkeypatch):
    calls, evaluate = [], Scorer.evaluate
    monkeypatch.setattr(Scorer, "evaluate", lambda *arguments: calls.append(1) or evaluate(*arguments))
    capzoo_cli("test", "--ckpt_path", trained_run, "--output", "out", "--trainer.limit_test_batches", 1)
    assert len(calls) == 1


@pytest.mark.parametrize("name", TINY)
def test_every_model_captions_without_dropout_in_training_mode(photos, name):
    model = tiny_model(name, regions=False)
    assert scores(model, photos[:2]) == scores(model.train(), photos[:2])


def test_the_next_photos_are_decoded_while_the_network_runs(photos, monkeypatch):
    model, read, last_is_read = tiny_model("pat"), PhotoReader.read, threading.Event()
    expected, memory_of = scores(model, photos), model.memory_of
    monkeypatch.setattr("capzoo.decoding.routine.MOST_PHOTOS", 3)
    monkeypatch.setattr(PhotoReader, "read", lambda self, x: (x == photos[-1] and last_is_read.set(), read(self, x))[1])
    monkeypatch.setattr(model, "memory_of", lambda x: last_is_read.wait(30) and memory_of(x))
    assert scores(model, photos) == pytest.approx(expected, abs=1e-4)


def test_a_generator_may_reuse_its_array(photos):
    def frames():
        frame = np.array(Image.open(photos[0]))
        for photo in photos:
            frame[:] = Image.open(photo)
            yield frame

    assert scores(tiny_model("pat"), frames()) == scores(tiny_model("pat"), photos)
