"""Attention weights as a light on the photo."""

import numpy as np
from PIL import Image

from capzoo.decoding.explanation import Explanation

# The photo is seen through a veil that goes from black to this colour. Brightness alone would not show on a dark coat.
LIGHT, VEIL = (255, 200, 60), 0.55


def shown_weights(explanation: Explanation, name: str = "regions") -> np.ndarray:
    """(T, N) from 0 to 1, each word's greatest being 1. A class token has no place in the photo, and is left out."""
    weights = explanation.weights[name]
    if explanation.grid:
        weights = weights[:, -explanation.grid[0] * explanation.grid[1] :]
    return weights / weights.max(1, keepdims=True).clip(1e-12)


def region_heat(explanation: Explanation, name: str, word: int, size: tuple[int, int]) -> np.ndarray:
    """(height, width) from 0 to 1. Where boxes overlap, the heaviest counts."""
    weights = shown_weights(explanation, name)[word]
    if explanation.grid:
        return grid_heat(weights.reshape(explanation.grid), size)
    assert explanation.boxes is not None
    heat, pixels = np.zeros(size[::-1], np.float32), (explanation.boxes * np.tile(size, 2)).round().astype(int)
    for weight, (left, top, right, bottom) in zip(weights, pixels, strict=True):
        heat[top:bottom, left:right] = heat[top:bottom, left:right].clip(weight)
    return heat


def grid_heat(cells: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """The backbone saw the whole photo, squeezed into a square, so its map is stretched over the whole photo."""
    low = min(0, cells.min())
    scaled = (cells - low) / max(cells.max() - low, 1e-12)
    return np.asarray(Image.fromarray(scaled.astype(np.float32)).resize(size, Image.Resampling.BILINEAR))


def lit(photo: Image.Image, heat: np.ndarray) -> np.ndarray:
    return ((1 - VEIL) * np.asarray(photo) + VEIL * heat[..., None] * LIGHT).astype(np.uint8)
