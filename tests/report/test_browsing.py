"""Finding one's way in a long report, with a keyboard or on a phone."""

import re

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from capzoo.datasets.corpus import Example
from capzoo.decoding.explanation import Explanation
from capzoo.report.entry import Entry
from capzoo.report.page import render

LONG = "runs/" + "a_very_long_name_without_spaces_" * 4
PHOTOS = 30


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """Photo 0 is tall, 1 is wide and 2 is missing. "Good" is wrong only at photo 20, and "Poor" right only at 10."""
    folder = tmp_path_factory.mktemp("report")
    for number in set(range(PHOTOS)) - {2}:
        Image.new("RGB", {0: (60, 240), 1: (240, 60)}.get(number, (90, 90)), "teal").save(folder / f"{number}.png")
    right = [f"a black dog runs to gate g{number}" for number in range(PHOTOS)]
    examples = [
        Example(n, str(folder / f"{n}.png"), (right[n], "an animal that is out of doors")) for n in range(PHOTOS)
    ]

    def entry(name, captions, attends=True, attributes=()):
        found = {}
        for number, text in enumerate(captions):
            weights = {"regions": np.eye(4)[np.arange(len(text.split())) % 4]} if attends else {}
            weights |= {"attributes": np.array([[0.1, 0.7, 0.2], [0.6, 0.1, 0.3]] * 4)} if attributes else {}
            places = (np.zeros((4, 4)), (2, 2)) if attends else (None, None)
            found[number] = Explanation(text, text.split(), weights, *places, list(attributes))
        curves = [{"step": step, "train/loss": 1 / step} for step in range(1, 9)] if attends else []
        return Entry(name, "a model", found, curves)

    entries = [
        entry("Plain", ["A dog that is black." if n == 5 else "A black cat." for n in range(PHOTOS)], attends=False),
        entry("Good", ["a cow" if n == 20 else right[n] for n in range(PHOTOS)], attributes=["fur", "dog", "grass"]),
        entry("Poor", [right[n] if n == 10 else "one dog" for n in range(PHOTOS)]),
        entry(LONG, right[:10] + ["a cow"] + right[11:20] + ["one horse"] * 10),
    ]
    html = render("Dogs", entries, examples, metrics=["bleu", "rouge_l"], tokenizer="ptb", most_photos=PHOTOS)
    (folder / "report.html").write_text(html, encoding="utf-8")
    return folder / "report.html"


def shown(page):
    return [int(name) for name in page.locator("article:not([hidden]) .name").all_text_contents()]


def below_bar(page, element):
    bar = page.locator("#controls").bounding_box()
    return element.bounding_box()["y"] - bar["y"] - bar["height"]


@pytest.mark.parametrize("width", [320, 390, 1280])
def test_names_and_scores_fit_the_window_together(visit, report, width):
    page = visit(report, width)
    page.get_by_label("Sort by").select_option("gap")
    parts = page.locator("tbody :is(th, td):visible, #curves img, select:visible, input")
    edges = parts.evaluate_all("all => all.map(part => part.getBoundingClientRect()).flatMap(b => [b.left, b.right])")
    assert min(edges) >= 0 and max(edges) <= width == page.evaluate("document.documentElement.scrollWidth")
    cell = page.locator("#scores td").nth(6)
    assert ("CIDEr-D" in cell.evaluate("cell => getComputedStyle(cell, '::before').content")) == (width < 1280)


@pytest.mark.parametrize("width", [320, 390])
def test_a_tap_low_in_a_card_shows_the_whole_lit_photo(visit, report, width):
    page = visit(report, width, 640)
    for card in (page.locator("article").nth(number) for number in (0, 3)):
        card.scroll_into_view_if_needed()
        word = card.locator("[data-weights]").last
        page.evaluate("y => scrollBy(0, y)", word.bounding_box()["y"] - 100)
        assert below_bar(page, card.locator(".photo")) < 0 < below_bar(page, word)
        box = word.bounding_box()
        page.touchscreen.tap(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
        expect(word).to_have_class("lit")
        assert below_bar(page, card.locator("canvas")) >= 0
        assert word.bounding_box()["y"] < 620


def test_a_chosen_pair_sorts_by_its_own_difference(visit, report):
    page = visit(report)
    expect(page.get_by_label("Compare")).to_be_hidden()
    page.get_by_label("Sort by").select_option(label="where two models differ most")
    for first, second, last in (("Poor", "Plain", None), ("Good", "Poor", {10, 20})):
        page.locator("#first").select_option(label=first)
        page.locator("#second").select_option(label=second)
        assert set(shown(page)[-2:]) == last if last else shown(page)[0] == 10
        card = page.locator("article").first
        scores = dict(zip(*(card.locator(f".model {tag}").all_text_contents() for tag in ("bdi", "b")), strict=True))
        name, points = card.locator(".gap").text_content().split(" is ahead by ")
        assert (name, int(points)) == (first, pytest.approx(int(scores[first]) - int(scores[second]), abs=1))


def test_sorting_and_searching_go_to_the_first_result(visit, report):
    page = visit(report)
    for change in (lambda: page.locator("#order").select_option("worst 1"), lambda: page.keyboard.type("/dog")):
        page.locator("article").nth(20).evaluate("card => card.scrollIntoView()")
        assert below_bar(page, page.locator("article").first) < -500
        change()
        assert below_bar(page, page.locator("article").first) == pytest.approx(0, abs=2)


def test_back_and_reload_keep_the_controls_and_the_gallery_together(visit, report):
    page = visit(report)
    page.get_by_label("Search").fill("cow")
    page.get_by_label("Sort by").select_option("worst 1")
    page.get_by_label("Baseline").select_option(label="Poor")
    page.goto("about:blank")
    for move in (page.go_back, page.reload):
        move()
        assert [page.locator(name).input_value() for name in ("#search", "#order")] == ["cow", "worst 1"]
        assert shown(page) == [20, 10]
        assert page.locator(".differences:visible bdi").all_text_contents() == ["Plain", "Good", LONG]


def test_keys_reach_the_eighth_photo_and_the_search(visit, report):
    page = visit(report)
    page.keyboard.type("j" * 9 + "k")
    expect(page.locator("article").nth(7)).to_be_focused()
    assert below_bar(page, page.locator("article").nth(7)) == pytest.approx(0, abs=2)
    page.keyboard.press("Tab")
    expect(page.locator("article").nth(7).locator(".lit")).to_have_text("a")
    page.keyboard.type("/jk")
    expect(page.get_by_label("Search")).to_have_value("jk")
    page.get_by_label("Search").fill("cow")
    page.keyboard.type("\nj")
    expect(page.locator("article:focus .name")).to_have_text("20")


def test_a_phrase_is_found_and_highlighted(visit, report):
    page = visit(report)
    before = page.locator(".caption").all_text_contents()
    page.locator("#scope").select_option("captions")
    for query, expected in [("cat dog", []), ("black that", [5]), ('"black that"', []), ("“THAT  is” dog", [5])]:
        page.get_by_label("Search").fill(query)
        assert shown(page) == expected
    page.get_by_label("Search").fill('"black dog"')
    assert shown(page) == [number for number in range(PHOTOS) if number != 20]
    caption = page.locator(".caption").nth(1)
    assert "".join(caption.locator("mark").all_text_contents()) == "black dog"
    caption.locator("mark").last.hover()
    expect(page.locator(".lit")).to_have_text("dog")
    page.get_by_label("Search").fill("")
    assert (page.locator("mark").count(), page.locator(".caption").all_text_contents()) == (0, before)


def test_a_word_shows_its_attributes(visit, report):
    card = visit(report).locator("article").first
    for caption, word, expected in [
        (1, 0, "Attributes: dog 70%, grass 20%, fur 10%"),
        (1, 1, "Attributes: fur 60%, grass 30%, dog 10%"),
        (2, 0, ""),
    ]:
        card.locator(".caption").nth(caption).locator("span").nth(word).hover()
        expect(card.locator(".weighed")).to_have_text(expected)


def test_the_best_model_the_references_and_the_least_p_are_labelled(visit, report):
    page = visit(report)
    assert page.locator("#scores th:has(.best) bdi").all_text_contents() == ["Good"]
    assert page.locator("#scores tr:has(td b) bdi").all_text_contents() == ["Good"]
    assert page.locator("article").nth(10).locator(".model:has(.best) bdi").all_text_contents() == ["Good", "Poor"]
    expect(page.locator("article").first.get_by_text("References")).to_be_visible()
    assert "p ≤ 0.001" in page.locator(".differences:visible td").nth(5).text_content()


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_the_search_hint_is_readable(visit, report, scheme):
    def luminance(colour):
        parts = np.array(re.findall(r"\d+", colour)[:3], float) / 255
        return ((parts + 0.055) / 1.055) ** 2.4 @ [0.2126, 0.7152, 0.0722] + 0.05

    colours = "box => [getComputedStyle(box, '::placeholder').color, getComputedStyle(box).backgroundColor]"
    darker, lighter = sorted(map(luminance, visit(report, scheme=scheme).locator("#search").evaluate(colours)))
    assert lighter / darker >= 4.5  # WCAG's least contrast for text


def test_odd_photos_and_a_model_without_attention(visit, report):
    page = visit(report)
    for number, shape in enumerate([1 / 4, 4, 1]):
        card = page.locator("article").nth(number)
        card.locator("[data-weights]").first.hover()
        light, photo = (card.locator(part).bounding_box() for part in ("canvas", "img, .missing"))
        assert light == pytest.approx(photo) and photo["width"] / photo["height"] == pytest.approx(shape, rel=0.01)
    expect(card.locator(".missing")).to_have_text("no photo")
    card.locator(".caption").first.hover()
    assert (card.locator(".caption").first.inner_html(), page.locator("canvas").count()) == ("A black cat.", 0)


def test_curves_have_a_line_for_each_run(visit, report):
    chart = visit(report).get_by_alt_text("Training loss, by step")
    colours = """image => {
        const pen = new OffscreenCanvas(image.naturalWidth, image.naturalHeight).getContext("2d");
        pen.drawImage(image, 0, 0);
        const pixels = new Uint32Array(pen.getImageData(0, 0, image.naturalWidth, image.naturalHeight).data.buffer);
        return [0xffb4771f, 0xff0e7fff, 0xff2ca02c, 0xff2827d6].map(colour => pixels.includes(colour));
    }"""
    assert chart.evaluate(colours) == [True, True, True, False]  # Matplotlib's first four, and three models have curves
