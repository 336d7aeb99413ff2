import numpy as np
import pytest
import torch
from torch import nn

from capzoo.datasets.scenes import PLACES, draw, ground_truth
from capzoo.encoders.scenes import WEIGHTS, AppendCoordinates, ScenesNet


def encode(split, size):
    scenes = [ground_truth(f"{split}_{index:05d}.png") for index in range(size)]
    pixels = torch.from_numpy(np.stack([draw(scene) for scene in scenes])).permute(0, 3, 1, 2) / 255
    with torch.no_grad():
        return scenes, ScenesNet(pretrained=True).forward_features((pixels - 0.5) / 0.5)


@pytest.fixture(scope="module")
def seen():
    return encode("train", 1000)


@pytest.fixture(scope="module")
def unseen():
    return encode("test", 300)


def occupied(groups):
    mask = torch.zeros(4, 4, dtype=torch.bool)
    for group in groups:
        for left, top, right, bottom in group.boxes:
            mask[(top + bottom) // 32, (left + right) // 32] = True
    return mask


def probe_accuracy(train, test):
    """Fit least squares to one-hot labels. Each argument is features (N, C) and a list of N labels."""
    classes = list(dict.fromkeys(train[1] + test[1]))
    (x, y), (test_x, test_y) = (
        (nn.functional.pad(features.double(), (0, 1), value=1), torch.tensor([classes.index(one) for one in labels]))
        for features, labels in (train, test)
    )
    weights = torch.linalg.lstsq(x, nn.functional.one_hot(y, len(classes)).double(), driver="gelsd").solution
    return ((test_x @ weights).argmax(1) == test_y).float().mean().item()


@pytest.mark.parametrize("attribute", ["colour", "shape", "count"])
@pytest.mark.parametrize("place", PLACES)
def test_the_mean_tells_what_is_in_each_quadrant(seen, unseen, place, attribute):
    def labelled(scenes, maps):
        labels = [next((getattr(g, attribute) for g in scene if g.place == place), None) for scene in scenes]
        return maps.mean((2, 3)), labels

    assert probe_accuracy(labelled(*seen), labelled(*unseen)) >= 0.97


@pytest.mark.parametrize("attribute", ["colour", "shape", "count", "place"])
def test_one_normalised_cell_tells_its_whole_group(seen, unseen, attribute):
    def labelled(scenes, maps):
        cells, labels = [], []
        for scene, top in zip(scenes, maps, strict=True):
            for group in scene:
                cells.append(top[:, occupied([group])].T)
                labels += [getattr(group, attribute)] * group.count
        return nn.functional.normalize(torch.cat(cells)), labels

    assert probe_accuracy(labelled(*seen), labelled(*unseen)) >= 0.97


def test_only_cells_with_a_shape_respond(unseen):
    scenes, maps = unseen
    mask = torch.stack([occupied(scene) for scene in scenes])
    strength = maps.square().mean(1).sqrt()
    assert maps.min() == 0
    assert 0.5 < strength[mask].min() < strength[mask].max() < 2
    assert strength[~mask].max() < 0.05


def test_levels_are_as_declared():
    net = ScenesNet()
    pixels = torch.randn(2, 3, 64, 64)
    assert [level["reduction"] for level in net.feature_info] == [4, 8, 16]
    for level in net.feature_info:
        output = net.features[: int(level["module"].removeprefix("features.")) + 1](pixels)
        side = 64 // level["reduction"]
        assert output.shape == (2, level["num_chs"], side, side)
    assert torch.equal(output, net.forward_features(pixels))
    assert torch.equal(net.forward_head(output, pre_logits=True), output.mean((2, 3)))


def test_the_last_layers_can_be_run_again_from_a_map_of_the_same_size():
    features = ScenesNet().features
    assert [type(layer) for layer in features[-5:]] == [nn.ReLU, nn.Conv2d, nn.ReLU, nn.Conv2d, nn.ReLU]
    assert features[:-4](torch.zeros(1, 3, 64, 64)).shape[2:] == (4, 4)


def test_coordinates_are_y_then_x():
    output = AppendCoordinates()(torch.full((1, 1, 2, 3), 7.0))
    assert output[0].tolist() == [[[7, 7, 7], [7, 7, 7]], [[-1, -1, -1], [1, 1, 1]], [[-1, 0, 1], [-1, 0, 1]]]


def test_the_weights_are_small():
    assert WEIGHTS.stat().st_size < 250_000
