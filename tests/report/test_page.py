"""The report, as a browser shows it."""

import io
import json
import os
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from playwright.sync_api import expect

from capzoo.datasets.corpus import Example
from capzoo.decoding.explanation import Explanation
from capzoo.errors import CapzooError
from capzoo.registry.bundle import write_bundle
from capzoo.report.api import write_report
from capzoo.report.names import photo_name, short_names
from capzoo.report.run_captions import RunCaptions
from support.datasets import SMALL_RUN, karpathy_dataset, region_folder
from support.language_models import save_smolvlm, small_smolvlm
from support.models import tiny_model
from support.registry import stored
from support.report import write_page

MARKUP = "</script><script>window.ran=1</script><img src=x onerror=window.ran=1> {{7*7}} \"'&amp; <!--"
REFERENCES = {"0.png": "a black dog runs fast", "1.png": "two dogs sleep on grass", f"{MARKUP}.png": f"c++ {MARKUP}"}


@pytest.fixture
def page(visit, tmp_path):
    """Two models on wide white photos. Word t of the first looks at cell t of 2 x 4, and the second has two boxes."""
    Image.new("RGB", (200, 100), "white").save(tmp_path / "white.png")
    examples = [Example(name, str(tmp_path / "white.png"), (text,)) for name, text in REFERENCES.items()]

    def run(name, captions, boxes, grid):
        found = {}
        for example, text in zip(examples, captions, strict=True):
            weights = np.eye(len(boxes))[np.arange(len(text.split())) % len(boxes)]
            found[example.id] = Explanation(text, text.split(), {"regions": weights}, boxes, grid)
        return RunCaptions(name, "XLAN", found, [])

    runs = [
        run("grid", ["a black cat", "two dogs sleep on grass", "a bird"], np.zeros((8, 4)), (2, 4)),
        run(MARKUP, ["a black dog runs fast", "a cow", MARKUP], np.array([[0, 0, 1, 1], [0.5, 0.5, 1, 1]]), None),
    ]
    return visit(write_page(tmp_path / "report.html", MARKUP, runs, examples, ["bleu"], "none"))


def shown(page):
    names = page.locator("article:not([hidden]) .name").all_text_contents()
    return [list(REFERENCES).index(name.removesuffix(" (white.png)")) for name in names]


def brightest(card):
    """The middle of the photo's light, as fractions of its width and height, or None if it is evenly lit."""
    pixels = np.asarray(Image.open(io.BytesIO(card.locator(".photo").screenshot())).getchannel("R"))[2:-2, 2:-2]
    y, x = np.nonzero(pixels > 230)
    return None if len(x) == pixels.size else (x.mean() / pixels.shape[1], y.mean() / pixels.shape[0])


def test_the_gallery_sorts_by_score(page):
    for order, expected in [("best 0", [1, 0, 2]), ("worst 0", [2, 0, 1]), ("best 1", [0, 2, 1]), ("", [0, 1, 2])]:
        page.get_by_label("Sort by").select_option(order)
        assert shown(page) == expected
    page.get_by_label("Sort by").select_option("gap")
    assert shown(page)[0] == 1


def test_the_table_sorts_by_score(page):
    for first in (MARKUP, "grid"):
        page.get_by_role("button", name="CIDEr-D").click()
        assert page.locator("#scores tbody th").first.text_content().startswith(first)


def test_search_finds_whole_words(page):
    for words, expected in [("DOG", [0]), ("dogs", [1]), ("a  cow", [1]), ("c++", [2]), (".*", []), ("", [0, 1, 2])]:
        page.get_by_label("Search").fill(words)
        assert shown(page) == expected
        expect(page.locator("#count")).to_have_text(f"{len(expected)} of 3 photos")
    page.get_by_label("Search").fill("cow")
    page.locator("#scope").select_option(label="the references")
    assert shown(page) == []


def test_hovering_lights_the_words_cell_or_box(page):
    card = page.locator("article").first
    assert brightest(card) is None
    card.locator(".caption").first.get_by_text("cat").hover()
    assert brightest(card) == pytest.approx((2.5 / 4, 0.17), abs=0.04)
    card.locator(".caption").last.get_by_text("black").hover()
    assert brightest(card) == pytest.approx((0.75, 0.75), abs=0.02)
    card.locator(".name").hover()
    assert brightest(card) is None


def test_the_keyboard_reaches_each_word(page):
    page.get_by_label("Sort by").focus()
    page.keyboard.press("Tab")
    page.keyboard.press("Tab")
    expect(page.locator(".lit")).to_have_text("black")
    assert brightest(page.locator("article").first)[0] == pytest.approx(1.5 / 4, abs=0.02)


def test_markup_stays_text(page):
    card = page.locator("article").last
    assert card.locator(".caption").last.text_content() == MARKUP
    assert card.locator(".references li").text_content() == f"c++ {MARKUP}"
    assert card.locator("img").get_attribute("alt") == f"{MARKUP}.png (white.png)"
    assert page.title() == f"capzoo: {MARKUP}"
    assert (page.locator("script").count(), page.locator("img").count(), page.evaluate("window.ran")) == (1, 3, None)


def test_the_command_shows_the_scores_and_captions_of_test(capzoo_cli, trained_run, visit):
    write_bundle(stored(tiny_model("show_tell", regions=False)), Path("plain"))
    capzoo_cli("report", trained_run, "plain", "--output", "new/report.html", "--photos", 5, "--beam_size", 2)
    capzoo_cli("test", "--ckpt_path", trained_run, "--output", "out", "--beam_size", 2)
    scores, captions = (json.loads(Path("out", name).read_text()) for name in ("scores.json", "captions.json"))
    page = visit("new/report.html")
    expected = [scores["cider_d"], *scores["intervals"]["cider_d"]]
    cell = page.locator("#scores tbody tr").first.locator("td").nth(6).text_content()
    assert re.findall(r"[\d.]+", cell) == [f"{100 * each:.1f}" for each in expected]
    assert "p ≤ 0.001" in page.locator(".differences:visible td").last.text_content()
    assert page.locator(".caption[data-grid]").all_text_contents() == [each["caption"] for each in captions[:5]]
    assert page.locator(".caption:not([data-grid]):not(:has(span))").count() == 5
    expect(page.locator(".unlit")).to_have_text("plain lights nothing: it has no attention to parts of the photo.")
    assert page.locator("#curves img").evaluate_all("all => all.map(image => image.naturalWidth > 0)") == [True] * 2


def test_results_stand_beside_a_model_in_the_tables_of_compare(capzoo_cli, trained_run, visit):
    for beam in (1, 2):
        capzoo_cli("test", "--ckpt_path", trained_run, "--output", f"beam{beam}", "--beam_size", beam)
    saved = json.loads(Path("beam1/captions.json").read_text())
    shutil.copy("beam2/captions.json", "other.json")  # without its record, which tells of another beam
    Path("plain.csv").write_text("image,caption\n" + "".join(f"{e['image_id']},One red circle.\n" for e in saved))
    names = ["Plain=plain.csv", "Seeds=beam1/captions.json,other.json"]
    text = capzoo_cli("compare", *names, "Live=beam2", "--baseline", "Seeds").out.replace("*", "")
    for live in (trained_run, "beam2"):
        capzoo_cli("report", *names, f"Live={live}", "--baseline", "Seeds", "--beam_size", 2, "--photos", 2)
        page = visit("report.html")
        assert page.locator("#scores bdi").all_text_contents() == ["Plain", "Seeds", "Live"]
        assert page.locator(".caption").all_text_contents()[:2] == ["One red circle.", saved[0]["caption"]]
        assert page.locator(".photo img").count() == 2
        assert page.locator("#scores tbody tr").nth(1).locator("td").nth(6).text_content() in text
        differences = page.locator(".differences:visible td").all_text_contents()
        assert len(differences) == 12
        assert all("{} ({} to {}, p {} {})".format(*re.split(" to | p | ", cell)) in text for cell in differences)
    assert "not seeds" in capzoo_cli("report", f"A={trained_run},beam1", "--beam_size", 2, fails=True).err
    Path("few.json").write_text(json.dumps(saved[1:]))
    assert "signatures differ" in capzoo_cli("report", trained_run, "few.json", fails=True).err


def test_glied_brings_its_attributes(capzoo_cli, tmp_path):
    write_bundle(stored(model := tiny_model("glied", regions=False)), Path("glied"))
    root = karpathy_dataset(tmp_path / "data")
    Path("lines.txt").write_text("first\nsecond\nthird\n")
    capzoo_cli("report", "glied", "lines.txt", "--data.root", root)
    shown = re.findall(r'data-attributes="(\S+) (\d+%)', html := Path("report.html").read_text(encoding="utf-8"))
    assert shown and all(word in model.vocabulary.words for word, _ in shown)
    assert re.search(r'"name">9.png<.*?"auto">(first|second|third)<', html, re.DOTALL)[1] == "first"


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse a file name that is not text")
def test_names_and_captions_that_are_not_whole_text(capzoo_cli, visit):
    odd = os.fsdecode(b"caf\xe9")
    Path(odd).mkdir()
    for name in (odd, "plain"):
        Image.new("RGB", (30, 20), "red").save(Path(odd, f"{name}.png"))
    Path(odd, "captions.json").write_text(json.dumps({f"{odd}.png": ["a dog \ud83d"], "plain.png": ["a cat"]}))
    Path(f"{odd}.json").write_text(json.dumps({f"{odd}.png": "half \ud83d", "plain.png": "a cat"}))
    capzoo_cli("report", f"{odd}.json", "--references", odd, "--output", f"{odd}.html")
    page = visit(f"{odd}.html")
    assert page.locator(".name").all_text_contents() == ["caf\ufffd.png", "plain.png"]
    assert (page.locator(".caption").first.text_content(), page.locator(".photo img").count()) == ("half \ufffd", 2)
    Path("splits.json").write_text(json.dumps({"train": ["plain.png"], "val": [], "test": [f"{odd}.png"]}))
    write_bundle(stored(tiny_model("xlan", regions=False)), Path("model"))
    capzoo_cli("report", f"{odd}=model", "--data.root", odd, "--data.splits", "splits.json")
    assert visit("report.html").locator(".references li").text_content() == "a dog \ufffd"


def test_a_model_of_regions_stands_beside_one_of_photos(capzoo_cli, tmp_path):
    data = [
        "--data.root",
        karpathy_dataset(tmp_path / "data"),
        "--data.features",
        region_folder(Path("regions"), 12, 12),
    ]
    for name, regions in (("of_regions", True), ("of_photos", False)):
        write_bundle(stored(tiny_model("xlan", regions=regions)), Path(name))
    capzoo_cli("report", "of_regions", "of_photos", *data)
    html = Path("report.html").read_text("utf-8")
    assert (html.count('class="caption"'), html.count('data-grid="4 4"'), 'id="curves"' in html) == (6, 3, False)
    shutil.rmtree(tmp_path / "data" / "images")
    assert "3 of the gallery's photos" in capzoo_cli("report", "of_regions", *data).err


@pytest.fixture
def two_splits(capzoo_cli, tmp_path):
    """Of 12 photos, the first run tests on 0 to 5, and the second trained on 0 and 1."""
    root = karpathy_dataset(tmp_path / "data", ["train"] * 12)
    (root / "dataset.json").unlink()
    (root / "captions.csv").write_text("image,caption\n" + "".join(f"{i}.png,a picture {i % 3}\n" for i in range(12)))
    names = [f"{i}.png" for i in range(12)]
    splits = {
        "first": (names[7:], names[:6]),
        "second": (names[:2] + names[7:], names[2:6]),
        "seen": (names[:6], names[7:]),
    }
    for name, (train, test) in splits.items():
        Path(f"{name}.json").write_text(json.dumps({"train": train, "val": [names[6]], "test": test}))
    for name in ("first", "second"):
        capzoo_cli("fit", *SMALL_RUN, "--data.root", root, "--data.splits", f"{name}.json", "--trainer.max_steps", 1)
    return [tmp_path / f"runs/xlan/version_{n}" for n in range(2)]


def test_photos_that_any_model_trained_on_are_left_out_for_all(capzoo_cli, two_splits, visit, tmp_path):
    def scored(*words):
        said, page = capzoo_cli("report", *words).err, visit("report.html")
        assert tmp_path.name not in Path("report.html").read_text("utf-8")
        assert page.locator("#scores bdi").count() == 2
        marked = page.locator("#scores tr:has(td:has-text('‡')) bdi").all_text_contents()
        return page.locator("article").count(), marked, page.locator(".warning").text_content(), said

    count, marked, notice, said = scored(*two_splits, "--baseline", two_splits[1])
    assert (count, marked, notice in said) == (4, [], True)
    assert notice.startswith("2 of 6 photos were in the training data of xlan/version_1.")
    assert scored(*two_splits, "--include_seen")[:2] == (6, ["xlan/version_1"])
    assert "--include_seen" in capzoo_cli("report", *two_splits, "--data.splits", "seen.json", fails=True).err

    capzoo_cli("test", "--ckpt_path", two_splits[1], "--data.splits", "first.json", "--output", "saved")
    count, marked, notice, _ = scored(two_splits[0], tmp_path / "saved")
    assert (count, marked, notice.startswith("2 photos are left out")) == (4, [], True)


def test_chair_in_python_has_the_lowest_in_bold(tmp_path, visit):
    references = {"1.png": ["a dog"], "2.png": ["a cat"]}
    labels = {
        "images": [{"id": n, "file_name": f"{n}.png"} for n in (1, 2)],
        "categories": [{"id": 1, "name": "dog"}, {"id": 2, "name": "cat"}],
        "annotations": [{"image_id": n, "category_id": n} for n in (1, 2)],
    }
    results = {"Inventive": {"1.png": "a dog and a zebra", "2.png": "a cat"}, "Plain": dict.fromkeys(references, "fur")}
    for name, content in {"references": references, "labels": labels, **results}.items():
        (tmp_path / f"{name}.json").write_text(json.dumps(content))
    models, data = {name: tmp_path / f"{name}.json" for name in results}, {"root": tmp_path / "references.json"}
    with pytest.raises(CapzooError, match="--objects"):
        write_report(models, tmp_path / "a.html", data, metrics="chair")
    page = visit(write_report(models, tmp_path / "a.html", data, metrics="chair", objects=tmp_path / "labels.json"))
    cells = page.locator("#scores td[data-heading=CHAIRs]")
    assert [text.split()[0] for text in cells.all_text_contents()] == ["50.0", "0.0"]
    assert cells.locator("b").all_text_contents() == ["0.0"]
    expect(page.get_by_text("Lower is better for CHAIRs")).to_be_visible()


def test_names_tell_models_apart_and_hide_their_places():
    expected = {
        "/home/ann/runs/xlan/version_0/checkpoints/best.ckpt": "xlan/version_0/checkpoints/best.ckpt",
        "/home/ann/small/results.json": "small/results.json",
        r"C:\Users\ann\large\results.json": "large/results.json",
        "https://ann:secret@example.com/zoo/dogs?token=secret": "dogs",
        "/home/ann/seeds/*": "seeds/*",
        "everyday": "everyday",
    }
    assert short_names(list(expected)) == expected
    assert list(short_names(["https://a.example/m", "https://b.example/m"]).values()) == ["m (1)", "m (2)"]
    photos = [("/home/ann/a.jpg", "/home/ann/a.jpg"), ("dogs/a.jpg", "/data/dogs/a.jpg"), (42, "/data/COCO_042.jpg")]
    assert [photo_name(Example(*photo, ())) for photo in photos] == ["a.jpg", "dogs/a.jpg", "42 (COCO_042.jpg)"]


def test_recorded_regions_serve_only_the_dataset_that_they_are_of(capzoo_cli, tmp_path):
    root, other = (karpathy_dataset(tmp_path / name) for name in ("data", "other"))
    options = {"root": str(root), "features": str(region_folder(tmp_path / "regions", 12, 12))}
    for name, regions, own in (("regions", True, options), ("photos", False, {"root": str(root), "augment": True})):
        model = stored(tiny_model("xlan", regions=regions), data={"options": own})
        torch.save({"capzoo": model.description, "state_dict": model.weights}, f"{name}.ckpt")
    capzoo_cli("report", "photos.ckpt", "regions.ckpt")
    assert "--data.features" in capzoo_cli("report", "regions.ckpt", "--data.root", other, fails=True).err
    assert "Leave out" in capzoo_cli("report", "photos.ckpt", "--data.features", "regions", fails=True).err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["xlan-flickr8k"], "--data.root"),
        (["xlan-flickr8k", "--data.features", "regions"], "--data.root"),
        (["xlan-flickr8"], "xlan-flickr8k"),
        (["xlan-flickr8k", "--output", "."], "--output"),
        (["xlan-flickr8k", "--photos", -1], "--photos"),
        (["xlan-flickr8k", "--metrics", "blue"], "no metric"),
        (list("abcdefghijklmnopq"), "16 models"),
    ],
)
def test_mistakes_are_named(capzoo_cli, words, message):
    assert message in capzoo_cli("report", *words, fails=True).err
    assert not list(Path().iterdir())


def test_a_model_of_subwords_lights_whole_words_and_hides_its_folder(capzoo_cli, tmp_path, visit):
    save_smolvlm(tmp_path / "tiny")
    capzoo_cli(*small_smolvlm(tmp_path / "tiny", karpathy_dataset(tmp_path / "data"), "--trainer.max_epochs 1"))
    capzoo_cli("report", "runs/smolvlm/version_0", "--must_include", "zebras")  # a word of several tokens
    assert tmp_path.name not in Path("report.html").read_text("utf-8")
    caption = visit("report.html").locator(".caption[data-grid='2 2']").first
    assert caption.locator("span").all_text_contents() == caption.text_content().split()
    assert "zebras" in caption.text_content()
