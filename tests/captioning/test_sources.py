"""Every kind of input gives the same captions. The servers are the tests' own, on this machine."""

import base64
import io
import os
import random
import sys
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from capzoo.captioning.remote import public_name
from capzoo.captioning.sources import Photo, find_photos
from support.captioning import query, saved


class _Handler(SimpleHTTPRequestHandler):
    """Like many small servers, it cannot give a part of a file."""

    def send_head(self):
        self.server.requests.append((self.command, self.path, self.headers["Authorization"]))
        if self.path.startswith("/silent"):
            return self.server.over.wait() and None
        if self.server.faults:
            return self.send_error(self.server.faults.pop())
        return super().send_head()

    def log_message(self, *arguments):
        pass


@pytest.fixture(autouse=True)
def direct_and_impatient(monkeypatch):
    monkeypatch.setattr("capzoo.captioning.remote.PAUSES", (0, 0))
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def web(photos):
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.requests, server.faults, server.over = [], [], threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.over.set()
        server.shutdown()


@pytest.fixture
def caption(capzoo_cli, tiny_bundle):
    options = ["--model", tiny_bundle, "--device", "cpu", "--output", "out.db"]
    return lambda *words, **more: capzoo_cli("caption", *words, *options, **more)


@pytest.mark.parametrize("kind", ["photos", "@list.txt", "-", "shard.tar", "table.parquet"])
def test_inputs_on_disk(caption, photos, shards, expected, monkeypatch, kind):
    listed = "\ufeff" + "\r\n".join([f'"{photos[0]}"', "", f" {photos[1]} ", *map(str, photos[2:])])
    Path("list.txt").write_bytes(listed.encode())
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(listed.encode())))
    caption(kind, "--batch_size", 4)
    assert saved() == expected
    monkeypatch.setattr("capzoo.registry.load.build", None)
    assert kind == "-" or "6 of the 6" in caption(kind).err


@pytest.mark.parametrize("kind", ["photos", "shard.tar", "table.parquet"])
def test_inputs_on_a_web_server(caption, photos, shards, expected, web, kind):
    names = [photo.as_posix() for photo in photos] if kind == "photos" else [kind]
    caption(*(f"{web.url}/{name}" for name in names))
    assert saved() == expected
    assert {path for _, path, _ in web.requests} == {f"/{name}" for name in names}


def test_inputs_on_s3(caption, photos, shards, expected, monkeypatch):
    s3fs, moto = pytest.importorskip("s3fs"), pytest.importorskip("moto.server")
    server = moto.ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            monkeypatch.delenv(name)
        settings = {"ACCESS_KEY_ID": "dummy", "SECRET_ACCESS_KEY": "dummy", "EC2_METADATA_DISABLED": "true"}
        settings |= {"CONFIG_FILE": os.devnull, "SHARED_CREDENTIALS_FILE": os.devnull, "DEFAULT_REGION": "us-east-1"}
        for name, value in (settings | {"ENDPOINT_URL": f"http://127.0.0.1:{server.get_host_and_port()[1]}"}).items():
            monkeypatch.setenv(f"AWS_{name}", value)
        monkeypatch.setattr(s3fs.S3FileSystem, "cachable", False)
        bucket = s3fs.S3FileSystem(key="dummy", secret="dummy", endpoint_url=os.environ["AWS_ENDPOINT_URL"])
        bucket.mkdir("library")
        for path in (*photos, Path("shard.tar"), Path("table.parquet")):
            bucket.pipe(f"library/{path.as_posix()}", path.read_bytes())
        for kind in ("shard.tar", "table.parquet", ""):
            Path("out.db").unlink(missing_ok=True)
            caption(f"s3://library/{kind}")
            assert saved() == expected
        bucket.pipe(f"library/photos/{photos[0].name}", photos[1].read_bytes())
        bucket.rm(f"library/photos/{photos[2].name}")
        assert "Saved 1 " in caption("s3://library/photos").err
        assert saved() == expected | {photos[0].name: expected[photos[1].name]}
        assert query("SELECT image FROM captions WHERE gone") == [(f"s3://library/photos/{photos[2].name}",)]
        assert "no such file or folder" in caption("s3://library/absent", fails=True).err
    finally:
        server.stop()


def test_a_urls_secrets_are_sent_and_never_stored_or_printed(caption, photos, web):
    address = web.url.replace("//", "//me:hunter2@")
    names = (photos[0].as_posix(), "absent.jpg", "absent.tar")
    urls = [f"{address}/{name}?token=hunter3&X-Amz-Signature=a%2Fhunter4" for name in names]
    output = caption(*urls, "http://me:hunter5@127.0.0.1:port/a.jpg", "nothing://me:hunter6@a/b", "--json", fails=True)
    assert list(saved()) == [photos[0].name] and "4 of the 5" in output.err
    assert "hunter" not in output.out + output.err and b"hunter" not in Path("out.db").read_bytes()
    login = "Basic " + base64.b64encode(b"me:hunter2").decode()
    assert all(path.endswith("=a%2Fhunter4") and sent == login for _, path, sent in web.requests)
    web.requests.clear()
    assert "1 of the 1" in caption(urls[0].replace("hunter4", "renewed")).err
    assert [method for method, *_ in web.requests] == ["HEAD"]


def test_public_names_hide_secrets_and_keep_photos_apart():
    chance = random.Random(0)
    for _ in range(200):
        secret = "Z" + "".join(chance.choices("abc/+:=19", k=12)) + "Z"
        assert public_name(f"zip://a.jpg::s3://key:{secret}@bucket/a.zip") == "zip://a.jpg::s3://bucket/a.zip"
        assert secret not in public_name(f"https://host/a.jpg?{chance.choice(['key', 'auth', 'x'])}={secret}")
    for url in ("http://host:8000/a@2x.jpg", "https://host/photo?id=7&w=640", "hf://datasets/org/name@main/a.tar"):
        assert public_name(url) == url
    assert public_name("https://host/get?key=a.jpg") != public_name("https://host/get?key=b.jpg")


def test_a_passing_fault_is_tried_again_and_an_outage_costs_no_caption(caption, photos, expected, web):
    url, web.faults = f"{web.url}/{photos[0].as_posix()}", [503] * 4
    caption(url)
    web.faults = [503] * 100
    assert "status 503" in caption(url, fails=True).err
    web.faults = []
    assert "1 of the 1" in caption(url).err and saved() == {photos[0].name: expected[photos[0].name]}


def test_a_silent_server_and_a_huge_file_cost_no_other_photo(caption, photos, web, monkeypatch):
    monkeypatch.setattr("capzoo.captioning.remote.TIMEOUT", 0.3)
    monkeypatch.setattr("capzoo.captioning.remote.MAX_BYTES", 2**20)
    Path("huge.jpg").write_bytes(bytes(2**21))
    errors = caption(f"{web.url}/silent.jpg", f"{web.url}/huge.jpg", photos[0], fails=True).err
    assert "silent.jpg: Timeout" in errors and "huge.jpg: larger than the limit" in errors
    assert list(saved()) == [photos[0].name]


def test_a_cut_shard_gives_its_sound_photos_and_fails_only_once(caption, shards):
    whole = Path("shard.tar").read_bytes()
    Path("shard.tar").write_bytes(whole[: len(whole) // 2])
    assert "shard.tar: cut short" in caption("shard.tar", fails=True).err
    assert 0 < len(saved()) < 6
    caption("shard.tar")
    Path("shard.tar").write_bytes(whole)
    caption("shard.tar")
    assert len(saved()) == 6 and query("SELECT image FROM captions WHERE gone") == [("shard.tar",)]


def test_a_broken_photo_does_not_load_the_model_again(caption, photos, monkeypatch):
    Path("photos/cut.png").write_bytes(photos[0].read_bytes()[:100])
    assert "cut.png: damaged" in caption("photos", fails=True).err
    monkeypatch.setattr("capzoo.registry.load.build", None)
    caption("photos")


def test_photos_are_found_as_they_are_needed(photos):
    def names():
        yield str(photos[0])
        pytest.fail("read too far")

    assert isinstance(next(find_photos(names())), Photo)


@pytest.mark.parametrize(
    "words, absent, message",
    [
        ("s3://library/a.jpg", "s3fs", "pip install 'capzoo[s3]'"),
        ("--ray", "ray.data", "pip install 'capzoo[ray]'"),
        ("@absent.txt", "", "absent.txt"),
        ("@wide.txt", "", "not a list in UTF-8"),
        ("shard.tar --sidecars", "", "--sidecars needs photos that are files"),
        ("--batch_size 0", "", "--batch_size: must be 1 or more"),
    ],
)
def test_refusals(caption, shards, monkeypatch, words, absent, message):
    Path("wide.txt").write_text("photos\n", "utf-16")
    if absent:
        monkeypatch.setitem(sys.modules, absent, None)
        monkeypatch.delitem(sys.modules["fsspec.registry"]._registry, "s3", raising=False)
    assert message in caption("photos", *words.split(), fails=True).err
