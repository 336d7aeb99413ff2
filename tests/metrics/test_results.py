import pytest

from capzoo.errors import CapzooError
from capzoo.metrics.results import read_results


@pytest.mark.parametrize(
    "text",
    [
        '[{"image_id": 1, "caption": "a café", "id": 9}, {"image_id": "b.jpg", "caption": ""}]',
        '\ufeff{"1": "a café",\r\n"b.jpg": [""]}\r\n',
        '{"image_id": 1.0, "caption": "a café"}\n\n{"Image_ID": "b.jpg", "Caption": ""}\n',
        '[{"image": "photos/1", "caption": "a café"}, {"image": "photos\\\\b.jpg", "caption": ""}]',
    ],
)
def test_layouts(tmp_path, text):
    (path := tmp_path / "results.json").write_bytes(text.encode())
    assert read_results(path) == {"1": "a café", "b.jpg": ""}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'[{"image_id": 1, "caption": "a"}, {"image_id": "1", "caption": "b"}]', "Image 1 has more than one"),
        (b'{"7": "a", "7": "b"}', '"7" is given twice'),
        (b'[{"image_id": 1, "caption": "a"}, {"image_id": 2}]', "Record 2 needs"),
        (b'[{"image_id": 1, "caption": null}]', "image 1 is None"),
        (b'[{"image_id": 1,\n"capt', "not valid JSON .*line 2"),
        (b'{"images": [], "annotations": []}', "come second"),
        (b'{"1": "caf\xe9"}', "Save it as UTF-8"),
        (b"", "empty"),
        (b"3", "Results are JSON"),
        (None, "is not a file"),
    ],
)
def test_a_broken_file_is_named(tmp_path, content, message):
    path = tmp_path / "broken.json"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(CapzooError, match=f"broken.json.*{message}"):
        read_results(path)
