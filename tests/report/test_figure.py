import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

import capzoo
from capzoo.datasets.scenes import BACKGROUND, Group, draw
from capzoo.decoding.explanation import Explanation
from capzoo.registry.bundle import write_bundle
from capzoo.report.figure import attention_figure
from capzoo.report.heat import VEIL, region_heat
from support.models import REGION_WIDTH, tiny_model
from support.registry import stored


def pictures(figure):
    return [np.asarray(axes.images[0].get_array()) for axes in figure.axes if axes.images]


def middle_of(weights):
    """As fractions of the width and height."""
    y, x = (np.indices(weights.shape) + 0.5) / np.reshape(weights.shape, (2, 1, 1))
    return np.average(x, weights=weights), np.average(y, weights=weights)


@pytest.mark.parametrize("size", [(400, 120), (90, 400)])
def test_a_cell_lights_its_part_of_a_photo_that_is_not_square(size):
    weights = np.eye(13)[[1 + 1 * 4 + 2]]  # after a class token: row 1 of 3, column 2 of 4
    found = Explanation("dog", ["dog"], {"regions": weights}, np.zeros((13, 4)), (3, 4))
    _, panel = pictures(attention_figure(found, Image.new("RGB", size, "white")))
    assert panel.shape[:2] == size[::-1]
    assert middle_of(panel[..., 0] - panel[..., 0].min()) == pytest.approx((2.5 / 4, 1.5 / 3), abs=0.005)


def test_the_heaviest_box_wins_where_boxes_overlap():
    boxes = np.array([[0, 0, 0.5, 1], [0.25, 0, 0.75, 0.5]])
    found = Explanation("dog", ["dog"], {"regions": np.array([[0.8, 0.2]])}, boxes)
    assert region_heat(found, "regions", 0, (4, 2)).tolist() == [[1, 1, 0.25, 0], [1, 1, 0, 0]]


@pytest.mark.parametrize("turned", [False, True])
def test_a_trained_models_light_falls_on_the_shapes_of_a_wide_photo(trained_run, tmp_path, turned):
    square = Group("red", "square", "top right", ((50, 2, 61, 13),))
    circle = Group("blue", "circle", "bottom left", ((2, 34, 13, 45),))
    photo, exif = draw((square, circle)).resize((320, 96), Image.Resampling.NEAREST), Image.Exif()
    exif[0x0112] = 6 if turned else 1  # as a phone stores a photo that it took on its side
    (photo.rotate(90, expand=True) if turned else photo).save(tmp_path / "wide.png", exif=exif)
    assert ImageOps.exif_transpose(Image.open(tmp_path / "wide.png")).size == photo.size
    (found,) = capzoo.explain(capzoo.load(trained_run), [tmp_path / "wide.png"])
    on_shapes = (np.asarray(photo) != BACKGROUND).any(2)
    heat = np.mean([region_heat(found, "regions", t, photo.size) for t in range(len(found.words))], 0)
    assert heat[on_shapes].mean() > 2 * heat[~on_shapes].mean()


def test_the_top_two_channels_of_each_layer_are_shown():
    maps = np.eye(4).reshape(4, 2, 2)  # channel c is on in cell c
    weights = {"channels": np.array([[0.1, 0.2, 0.0, 0.7]]), "channels_2": np.array([[0.3, 0.1, 0.6, 0.0]])}
    found = Explanation("dog", ["dog"], weights, channel_maps=dict.fromkeys(weights, maps))
    figure = attention_figure(found, Image.new("RGB", (40, 20), "white"))
    corners = [panel[[0, 0, -1, -1], [0, -1, 0, -1], 0] for panel in pictures(figure)[1:]]
    assert [corner.argmax() for corner in corners] == [3, 1, 2, 0]
    assert corners[0].min() == int(255 * (1 - VEIL))
    assert "layer 2: weights of 4 channels" in [text.get_text() for text in figure.texts]


def test_attributes_are_shown_with_their_weights():
    found = Explanation("dog", ["dog"], {"attributes": np.array([[0.75, 0.25]])}, attributes=["snow", "ball"])
    axes = attention_figure(found, Image.new("RGB", (8, 8))).axes[-1]
    assert [text.get_text() for text in axes.texts] == ["snow 75%", "ball 25%"]
    assert axes.patches[0].get_width() == pytest.approx(3 * axes.patches[1].get_width())


@pytest.fixture
def caption(capzoo_cli):
    def run(name, *words, model_options=None, **options):
        write_bundle(stored(tiny_model(name, **model_options or {"regions": False})), Path(name))
        short = ["--min_length", 2, "--max_length", 2, "--device", "cpu"]
        return capzoo_cli("caption", *words, "--model", name, "--attention", "figures", *short, **options)

    Path("photos/more").mkdir(parents=True)
    for path in ("photos/a.png", "photos/more/A.jpg"):
        Image.new("RGB", (60, 30), "red").save(path)
    return run


@pytest.mark.parametrize("name", ["xlan", "glied", "sca_c", "sca_s_2", "sca_cs_3", "pat_plain", "updown"])
def test_the_command_saves_a_figure(caption, name):
    (record,) = json.loads(caption(name, "photos/a.png", "--json", "--trust_code").out)
    assert record["attention"] == "figures/a.attention.png"
    assert (np.asarray(Image.open(record["attention"]).convert("RGB")) == (255, 0, 0)).all(2).any()


def test_photos_of_one_name_get_a_figure_each_and_words_stay_text(caption):
    caption("xlan", "photos", model_options={"regions": False, "words": [r"$\nonsense{$", "$x^^$", "犬"]})
    assert sorted(path.name for path in Path("figures").iterdir()) == ["A.attention-2.png", "a.attention.png"]


@pytest.mark.parametrize("place", ["--output out/a.jsonl", "--sidecars"])
def test_a_continued_run_keeps_the_figure_of_another_photo_of_that_name(caption, place):
    Image.new("RGB", (60, 30), "blue").save("photos/more/a.png")
    caption("xlan", "photos/a.png", *place.split())
    first = Path("figures/a.attention.png").read_bytes()
    caption("xlan", "photos/a.png", "photos/more/a.png", *place.split())
    assert Path("figures/a.attention.png").read_bytes() == first != Path("figures/a.attention-2.png").read_bytes()
    for file in Path().glob("out/*"):
        figures = [json.loads(line)["attention"] for line in file.read_text().splitlines()]
        assert figures == ["../figures/a.attention.png", "../figures/a.attention-2.png"]


def test_earlier_figures_are_not_taken_for_photos(caption):
    assert caption("xlan", ".").out == caption("xlan", ".").out


def test_a_model_without_attention_says_so_once_and_still_captions(caption):
    output = caption("show_tell", "photos")
    assert (output.err.count("no attention"), len(output.out.splitlines())) == (1, 2)
    assert not Path("figures").exists()


@pytest.mark.parametrize("boxed", [False, True])
def test_regions_come_from_their_own_files(caption, boxed):
    Path("regions").mkdir()
    np.savez("regions/a.npz", feat=np.ones((2, REGION_WIDTH)), **{"boxes": [[0, 0, 0.5, 0.5]] * 2} if boxed else {})
    Image.new("RGB", (8, 8)).save("other.png")
    words = "photos/a.png", "other.png", "--data.features", "regions"
    output = caption("xlan", *words, model_options={"regions": True}, fails=True)
    assert "other.png: not in" in output.err
    assert output.out.startswith("photos/a.png: ")
    assert ("image_w and image_h" not in output.err, Path("figures/a.attention.png").exists()) == (boxed, boxed)


def test_a_file_in_place_of_the_folder_is_refused(caption):
    Path("figures").touch()
    assert "figures" in caption("xlan", "photos", fails=True).err


def test_a_wrong_model_leaves_no_folder(capzoo_cli):
    Image.new("RGB", (8, 8)).save("a.png")
    assert "nowhere" in capzoo_cli("caption", "a.png", "--model", "nowhere", "--attention", "figures", fails=True).err
    assert not Path("figures").exists()
