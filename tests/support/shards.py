"""Tiny photos and shards. Nothing here imports torch."""

import io
import tarfile

from PIL import Image


def photo_file(number, format="PNG"):
    """The bytes of a tiny photo that differs from every other number's."""
    buffer = io.BytesIO()
    Image.new("RGB", (16, 12), (number * 37 % 256, number // 7 * 11 % 256, 99)).save(buffer, format)
    return buffer.getvalue()


def tar_shard(path, members):
    """A WebDataset shard of {member's name: bytes or text}."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w") as archive:
        for name, content in members.items():
            data, header = content.encode() if isinstance(content, str) else content, tarfile.TarInfo(name)
            header.size = len(data)
            archive.addfile(header, io.BytesIO(data))
    return path


def parquet_shard(path, rows):
    """A Parquet file. Hugging Face's rows are {"image": {"bytes": ..., "path": "dog.jpg"}, "caption": ...}."""
    import pyarrow.parquet

    path.parent.mkdir(parents=True, exist_ok=True)
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path, row_group_size=3)
    return path
