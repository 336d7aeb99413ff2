"""The figure of one caption's attention: under each word, a column of panels."""

import io
import math
import re
import textwrap
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from capzoo.decoding.explanation import Explanation
from capzoo.report.heat import grid_heat, lit, region_heat
from capzoo.text.tokens import SPECIAL_WORDS

MOST_WORDS, MOST_ATTRIBUTES, COLUMNS = 48, 20, 7
PHOTO_SIDE = 400
WIDTH, GAP, HEADING, LABEL = 2.0, 0.15, 0.35, 0.25  # inches: of a panel, between two, above a column, below a panel
BLUE, ORANGE = "#3b6ea5", "#d95f02"


class Panel(NamedTuple):
    height: float
    draw: Callable[[Axes, int], str]  # draws the panel of a word, and gives its label


@contextmanager
def plain_text() -> Iterator[None]:
    """A word with dollar signs is no formula, and a letter that the font lacks is a box and not a warning."""
    with matplotlib.rc_context({"text.parse_math": False, "text.usetex": False}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def figure_png(explanation: Explanation, photo: Image.Image, dpi: int) -> bytes:
    with plain_text():
        attention_figure(explanation, photo).savefig(png := io.BytesIO(), format="png", dpi=dpi)
    return png.getvalue()


def has_figure(explanation: Explanation) -> bool:
    return explanation.boxes is not None or bool(explanation.channel_maps or explanation.attributes)


def attention_figure(explanation: Explanation, photo: Image.Image) -> Figure:
    scale = PHOTO_SIDE / max(photo.size)
    photo = photo.resize((math.ceil(photo.width * scale), math.ceil(photo.height * scale)))
    panels, words = _panels(explanation, photo), explanation.words[:MOST_WORDS]
    bands = max(1, math.ceil(len(words) / COLUMNS))
    columns = max(3, math.ceil(len(words) / bands))
    band, top = HEADING + sum(panel.height + LABEL for panel in panels), _height(photo) + 2 * GAP
    width, height = columns * (WIDTH + GAP) + GAP, top + band * bands + GAP
    figure = Figure((width, height))

    def axes_at(left: float, down: float, tall: float) -> Axes:
        return figure.add_axes((left / width, 1 - (down + tall) / height, WIDTH / width, tall / height))

    _picture(axes_at(GAP, GAP, _height(photo)), np.asarray(photo))
    caption = explanation.caption if words == explanation.words else f"The first {MOST_WORDS} words of the caption"
    title = textwrap.fill(caption, 17 * (columns - 1))
    figure.text((WIDTH + 3 * GAP) / width, 1 - top / 2 / height, title, size=15, va="center")
    for t, word in enumerate(words):
        left, down = GAP + t % columns * (WIDTH + GAP), top + t // columns * band + HEADING
        figure.text((left + WIDTH / 2) / width, 1 - (down - 0.07) / height, word, size=14, weight="bold", ha="center")
        for panel in panels:
            label = panel.draw(axes_at(left, down, panel.height), t)
            down += panel.height + LABEL
            figure.text((left + WIDTH / 2) / width, 1 - (down - 0.11) / height, label, size=8, ha="center")
    return figure


def _panels(explanation: Explanation, photo: Image.Image) -> list[Panel]:
    """Layer after layer from the top: its regions, then its channels. Attributes come last."""
    names = [name for name in explanation.weights if re.fullmatch(r"(regions|channels)(_\d+)?", name)]
    layers = sorted({name.partition("_")[2] for name in names})
    panels = []
    for layer in layers:
        suffix, label = f"_{layer}" if layer else "", f"layer {layer or 1}: " if len(layers) > 1 else ""
        if f"regions{suffix}" in explanation.weights and explanation.boxes is not None:
            panels.append(Panel(_height(photo), partial(_regions, explanation, f"regions{suffix}", photo, label)))
        if (name := f"channels{suffix}") in explanation.channel_maps:
            panels.append(Panel(0.6, partial(_channels, explanation.weights[name], label)))
            panels += [Panel(_height(photo), partial(_channel_map, explanation, name, photo, rank)) for rank in (0, 1)]
    if explanation.attributes:
        shown = min(MOST_ATTRIBUTES, len(explanation.attributes))
        panels.append(Panel(0.15 * shown, partial(_attributes, explanation)))
    return panels


def _height(photo: Image.Image) -> float:
    return WIDTH * min(1.4, max(0.4, photo.height / photo.width))


def _picture(axes: Axes, pixels: np.ndarray) -> None:
    axes.imshow(pixels)
    axes.set_axis_off()


def _regions(explanation: Explanation, name: str, photo: Image.Image, label: str, axes: Axes, t: int) -> str:
    _picture(axes, lit(photo, region_heat(explanation, name, t, photo.size)))
    weights = explanation.weights[name][t]
    if explanation.grid and len(weights) > math.prod(explanation.grid):
        return f"{label}peak {weights[1:].max():.0%}, class token {weights[0]:.0%}"
    return f"{label}peak {weights.max():.0%}"


def _channels(weights: np.ndarray, label: str, axes: Axes, t: int) -> str:
    top = np.argsort(-weights[t])[:2]
    axes.fill_between(np.arange(weights.shape[1]), weights[t], step="mid", color=BLUE, linewidth=0.3)
    axes.plot(top, weights[t, top], "o", color=ORANGE, markersize=3, clip_on=False)
    axes.set_ylim(0, weights.max() * 1.05)
    axes.set_axis_off()
    return f"{label}weights of {weights.shape[1]:,} channels"


def _channel_map(explanation: Explanation, name: str, photo: Image.Image, rank: int, axes: Axes, t: int) -> str:
    weights = explanation.weights[name][t]
    channel = np.argsort(-weights)[min(rank, len(weights) - 1)]
    _picture(axes, lit(photo, grid_heat(explanation.channel_maps[name][channel], photo.size)))
    return f"channel {channel}: {weights[channel]:.2%}"


def _attributes(explanation: Explanation, axes: Axes, t: int) -> str:
    """The heaviest over the whole caption, in the detector's order."""
    weights = explanation.weights["attributes"]
    heaviest = np.sort(np.argsort(-weights.sum(0))[:MOST_ATTRIBUTES])
    shown = [i for i in heaviest if explanation.attributes[i] not in SPECIAL_WORDS]
    axes.barh(range(len(shown)), weights[t, shown] / weights.max(), left=1, color=BLUE)
    for row, i in enumerate(shown):
        axes.text(0.96, row, f"{explanation.attributes[i]} {weights[t, i]:.0%}", size=8, ha="right", va="center")
    axes.set(xlim=(0, 2), ylim=(len(heaviest) - 0.5, -0.5))
    axes.set_axis_off()
    return "attributes"
