import json

import pytest


@pytest.fixture
def tree(tmp_path):
    """Write {relative path: text, bytes or JSON value} and empty images. The readers never open an image."""

    def write(files, images=(), root="data"):
        for name, content in {**dict.fromkeys(images, ""), **files}.items():
            path = tmp_path / root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            text = content if isinstance(content, str | bytes) else json.dumps(content)
            path.write_bytes(text.encode() if isinstance(text, str) else text)
        return tmp_path / root

    return write
