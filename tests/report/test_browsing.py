"""Finding one's way in a long report, with a keyboard or on a phone."""

import re

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from capzoo.datasets.corpus import Example
from capzoo.decoding.explanation import Explanation
from capzoo.report.run_captions import RunCaptions
from support.report import write_page

LONG = "runs/" + "a_very_long_name_without_spaces_" * 4
PHOTOS = 30
ODD = {700: ("A zebra 's foal does n't graze .",), 800: ("The zebra’s stripes, and a T-shirt.",), 900: ("zebras",)}


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """Photo 0 is tall, 1 is wide and 2 is missing. "Good" is wrong only at photo 20, and "Poor" right only at 10."""
    folder = tmp_path_factory.mktemp("report")
    for number in set(range(PHOTOS)) - {2}:
        Image.new("RGB", {0: (60, 240), 1: (240, 60)}.get(number, (90, 90)), "teal").save(folder / f"{number}.png")
    right = [f"a black dog runs to gate g{number}" for number in range(PHOTOS)]
    examples = [
        Example(f"{n}.png", str(folder / f"{n}.png"), (right[n], "an animal out of doors")) for n in range(PHOTOS)
    ]

    def run(name, captions, attends=True, attributes=()):
        found = {}
        for number, text in enumerate(captions):
            weights = {"regions": np.eye(4)[np.arange(len(text.split())) % 4]} if attends else {}
            weights |= {"attributes": np.array([[0.1, 0.7, 0.2], [0.6, 0.1, 0.3]] * 4)} if attributes else {}
            places = (np.zeros((4, 4)), (2, 2)) if attends else (None, None)
            found[f"{number}.png"] = Explanation(text, text.split(), weights, *places, list(attributes))
        curves = [{"step": step, "train/loss": 1 / step} for step in range(1, 9)] if attends else []
        return RunCaptions(name, "a model", found, curves)

    runs = [
        run("Plain", ["A dog that is black." if n == 5 else "A black cat." for n in range(PHOTOS)], attends=False),
        run("Good", ["a cow" if n == 20 else right[n] for n in range(PHOTOS)], attributes=["fur", "dog", "grass"]),
        run("Poor", [right[n] if n == 10 else "one dog" for n in range(PHOTOS)]),
        run(LONG, right[:10] + ["a cow"] + right[11:20] + ["one horse"] * 10),
    ]
    return write_page(folder / "report.html", "Dogs", runs, examples)


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """1,000 photos in three shapes, and cards of many heights. The models have seeds, curves, boxes and channels."""
    folder, random = tmp_path_factory.mktemp("large"), np.random.default_rng(0)
    words = "a the dog cat man woman runs sits on in grass snow red black two near ball water".split()

    def sentence():
        return " ".join(random.choice(words, random.integers(5, 14)))

    examples = []
    for n in range(1000):
        path = folder / f"{n}_holiday{n:03d}beach.png"
        Image.new("RGB", [(48, 32), (24, 36), (60, 15)][n % 3], "teal").save(path)
        examples.append(Example(path.name, str(path), (*(sentence() for _ in range(1 + n % 6)), *ODD.get(n, ()))))

    def run(name, boxes=None, grid=None, channels=False):
        found = {}
        for example in examples:
            text = f"{example.captions[0]} {sentence()}".split()[random.integers(4) :][:12]
            weights = {} if boxes is None else {"regions": random.random((len(text), len(boxes)))}
            weights |= {"channels": random.random((len(text), 8))} if channels else {}
            found[example.id] = Explanation(" ".join(text), text, weights, boxes, grid)
        curves = [{"step": n, "train/loss": 1 / n + random.random(), "val/cider_d": n / 9} for n in range(1, 9)]
        return RunCaptions(name, "XLAN on vit_small_patch14_dinov2.lvd142m, beam 3", found, curves)

    runs = [
        *(run("xlan-flickr8k", np.zeros((64, 4)), (8, 8)) for _ in range(3)),
        run("xlan-flickr8k-scst", np.array([[0, 0, 0.5, 0.5], [0.2, 0.4, 1, 1]])),
        run("sca-cnn-cs-flickr8k", np.zeros((49, 4)), (7, 7), channels=True),
        run("show-tell-flickr8k"),
    ]
    return write_page(folder / "report.html", "flickr8k, test split", runs, examples)


@pytest.fixture(params=[(360, 720, "light"), (360, 720, "dark"), (844, 390, "light"), (844, 390, "dark")], ids=str)
def phone(request):
    return request.param


def shown(page):
    names = page.locator("article:not([hidden]) .name").all_text_contents()
    return [int(re.match(r"\d+", name)[0]) for name in names]


def settled(page):
    """How far the page is scrolled, once the cards near the window have their heights."""
    page.evaluate("async () => { for (let n = 0; n < 6; n++) await new Promise(requestAnimationFrame) }")
    return page.evaluate("scrollY")


def go_to(page, number, past=0):
    """Scroll until a card's top is `past` pixels under the pinned bar."""
    card = page.locator("article").nth(number)
    card.evaluate("card => card.scrollIntoView()")
    settled(page)
    page.evaluate("y => scrollBy(0, y)", below_bar(page, card) + past)
    settled(page)
    return card


def cut_menus(page):
    """The menus whose chosen text needs more room than they give it."""
    return page.locator("select:visible").evaluate_all("""all => all.filter(menu => {
        const text = Object.assign(document.createElement("div"), {textContent: menu.selectedOptions[0].text});
        const style = getComputedStyle(menu), box = menu.getBoundingClientRect();
        text.style = `position: fixed; font: ${style.font}; width: ${box.width - 20}px; white-space: normal`;
        document.body.append(text);
        const cut = text.offsetHeight > box.height || box.right > innerWidth;
        text.remove();
        return cut;
    }).map(menu => menu.id)""")


def below_bar(page, element):
    bar = page.locator("#controls").bounding_box()
    return element.bounding_box()["y"] - bar["y"] - bar["height"]


def test_menus_show_whole_names(visit, report, phone):
    page = visit(report, *phone)
    for order in ("worst 1", "worst 3", "gap"):
        page.get_by_label("Sort by").select_option(order)
        assert cut_menus(page) == []
    page.locator("#first").select_option(label=LONG)
    page.get_by_label("Baseline").select_option(label=LONG)
    assert cut_menus(page) == []


def test_scores_are_whole_at_every_width(visit, report):
    page, stacked = visit(report), []
    for width in (320, 360, 800, 844, 900, 1000, 1100, 1400):
        page.set_viewport_size({"width": width, "height": 390})
        page.get_by_label("Baseline").select_option(index=width % 3)
        settled(page)
        parts = page.locator("tbody :is(th, td):visible, #curves img, select:visible, input")
        edges = parts.evaluate_all("all => all.map(e => e.getBoundingClientRect()).flatMap(b => [b.left, b.right])")
        assert min(edges) >= 0 and max(edges) <= width == page.evaluate("document.documentElement.scrollWidth")
        heading = page.locator("#scores td").nth(6).evaluate("cell => getComputedStyle(cell, '::before').content")
        stacked.append("CIDEr-D" in heading)
    assert stacked[0] and not stacked[-1]


@pytest.mark.parametrize("phone", [(360, 720, "light"), (844, 390, "dark")], ids=str)
def test_a_large_page_on_a_phone(visit, large, phone):
    """One test, since such a page takes a while to load."""
    page = visit(large, *phone)
    assert page.evaluate("document.documentElement.scrollWidth") == phone[0]
    assert "±" in page.locator("#scores tbody tr").first.text_content()
    assert page.locator("#curves img").evaluate_all("all => all.map(image => image.naturalWidth > 0)") == [True] * 2

    for order, stops in (("gap", 4), ("worst 1", 2)):
        page.locator("#order").select_option(order)
        assert cut_menus(page) == []
        go_to(page, 500, past=20)
        before = settled(page)
        page.keyboard.press("/")
        for _ in range(stops + 1):
            page.keyboard.press("Tab")
            assert settled(page) == before
        assert page.evaluate("document.activeElement.closest('#gallery') !== null")

    name = go_to(page, 600, past=30).locator(".name").text_content()
    page.reload()
    settled(page)
    card = page.locator("article").nth(600)
    assert (card.locator(".name").text_content(), below_bar(page, card)) == (name, pytest.approx(-30, abs=2))
    for step in range(1, 4):  # the cards above get their heights only now, which must not move the page
        page.evaluate("scrollBy(0, -300)")
        settled(page)
        assert below_bar(page, card) == pytest.approx(300 * step - 30, abs=3)


def test_a_word_just_below_the_bar_shows_its_whole_photo(visit, report, phone):
    page = visit(report, *phone)
    for number, tap in ((0, False), (3, True)):
        card = go_to(page, number)
        word = card.locator("[data-weights]").last
        page.evaluate("y => scrollBy(0, y)", below_bar(page, word) - 4)
        before, box = settled(page), word.bounding_box()
        assert below_bar(page, card.locator(".photo")) < 0
        (page.touchscreen.tap if tap else page.mouse.move)(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
        expect(word).to_have_class("lit")
        on_top = """light => {
            const box = light.getBoundingClientRect();
            return [box.top + 1, box.bottom - 1].map(y => document.elementFromPoint(box.left + 1, y) === light);
        }"""
        assert (card.locator("canvas").evaluate(on_top), settled(page)) == ([True, True], before)


def test_the_gap_is_that_of_the_printed_scores(visit, large):
    page = visit(large)
    page.locator("#order").select_option("gap")
    cards = page.evaluate("""[...document.querySelectorAll("article")].map(card =>
        [...card.querySelectorAll(".gap, .model b")].map(part => part.textContent))""")
    gaps = [int(second) - int(first) for _, first, second, *_ in cards]
    assert 0 in gaps and sorted(map(abs, gaps), reverse=True) == list(map(abs, gaps))
    for (label, *_), gap in zip(cards, gaps, strict=True):
        ahead = f"xlan-flickr8k{'-scst' * (gap > 0)} is ahead by {abs(gap)}"
        assert label == (ahead if gap else "The two score the same")


def test_search_takes_punctuation_and_parts_of_file_names(visit, large):
    page = visit(large)
    for query, expected in [
        ("zebra's", [700, 800]),
        ("zebra’s", [700, 800]),
        ("zebra,", [700, 800]),
        ("doesn't", [700]),
        ('"stripes and a t shirt"', [800]),
        ("DAY123be", [123]),
        ("zebr", []),
    ]:
        page.locator("#search").fill(query)
        assert shown(page) == expected
        assert page.locator("#none").is_visible() == (not expected)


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
        assert (name, int(points)) == (first, int(scores[first]) - int(scores[second]))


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
    expect(page.locator("article:focus .name")).to_have_text("20.png")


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
    expect(page.locator(".unlit")).to_have_text("Plain lights nothing: it has no attention to parts of the photo.")
    assert card.locator(".model:has(i) bdi").all_text_contents() == ["Plain"]


def test_curves_have_a_line_for_each_run(visit, report):
    chart = visit(report).get_by_alt_text("Training loss, by step")
    colours = """image => {
        const pen = new OffscreenCanvas(image.naturalWidth, image.naturalHeight).getContext("2d");
        pen.drawImage(image, 0, 0);
        const pixels = new Uint32Array(pen.getImageData(0, 0, image.naturalWidth, image.naturalHeight).data.buffer);
        return [0xffb4771f, 0xff0e7fff, 0xff2ca02c, 0xff2827d6].map(colour => pixels.includes(colour));
    }"""
    assert chart.evaluate(colours) == [True, True, True, False]  # Matplotlib's first four, and three models have curves
