import base64
import io
import pickle
import re

import numpy as np
import pytest
from PIL import Image

import capzoo
from capzoo.decoding import routine
from capzoo.report import notebook
from support.models import tiny_model

RED, BLUE = (255, 0, 0), (0, 0, 255)


def photo_in(png):
    """The colour of the photo, which is in the figure's top left corner."""
    return Image.open(io.BytesIO(png)).convert("RGB").getpixel((40, 40))


@pytest.mark.parametrize("paper", ["xlan", "show_tell"])
def test_each_result_shows_its_own_photo(paper, tmp_path, monkeypatch):
    model = tiny_model(paper, regions=False)
    monkeypatch.chdir(tmp_path)
    for name, colour in {"red.png": RED, "blue.png": BLUE}.items():
        Image.new("RGB", (500, 500), colour).save(name)
    with open("blue.png", "rb") as file:
        found = capzoo.explain(model, iter(["red.png", file, "red.png"]), max_length=3)
    plain = routine.explain(model, ["red.png", "blue.png"], max_length=3)
    assert [each.caption for each in found[:2]] == [each.caption for each in plain]
    assert all(np.allclose(found[1].weights[name], weights, atol=1e-5) for name, weights in plain[1].weights.items())
    monkeypatch.chdir(tmp_path.parent)
    monkeypatch.setattr(notebook, "MOST_FIGURES", 2)
    html = pickle.loads(pickle.dumps(found))._repr_html_()
    assert [photo_in(base64.b64decode(png)) for png in re.findall('base64,([^"]*)', html)] == [RED, BLUE]
    assert "2 of 3 figures" in html
