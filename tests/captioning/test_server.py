import sys
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager

import pytest

from capzoo.captioning.engine import Engine, Outcome

TestClient = pytest.importorskip("fastapi.testclient").TestClient


class Echo:
    """An engine whose caption is the upload's text. It works only while `open` is set."""

    def __init__(self):
        self.batch_size, self.batches, self.open = 8, [], threading.Event()
        self.open.set()

    def outcomes(self, photos):
        assert self.open.wait(60)
        self.batches.append(len(photos))
        yield from (Outcome(photo, {"caption": photo.source.decode()}) for photo in photos)


@contextmanager
def serving(engine, token=None):
    from capzoo.captioning.server import create_app

    with TestClient(create_app(engine, token)) as client:
        client.upload = lambda content, **more: client.post("/caption", files={"image": ("a.jpg", content)}, **more)
        yield client


def test_uploads_get_pythons_captions_and_a_bad_one_harms_no_other(tiny_bundle, photos, expected, monkeypatch):
    monkeypatch.setattr("capzoo.captioning.server.MAX_UPLOAD", 2**20)
    contents = [photo.read_bytes() for photo in photos]
    bad = [b"text", contents[0][:100], b"", bytes(2**21)]
    with serving(Engine([tiny_bundle], device="cpu")) as client, ThreadPoolExecutor(10) as pool:
        answers = list(pool.map(client.upload, bad + contents))
        assert client.get("/health").json() == {"status": "ok"}
    assert [answer.status_code for answer in answers] == [422, 422, 422, 413] + [200] * 6
    assert "damaged" in answers[1].json()["detail"] and "limit of 1 MB" in answers[3].json()["detail"]
    assert [(each.json()["caption"], each.json()["log_probability"]) for each in answers[4:]] == [*expected.values()]


def test_requests_are_batched_and_those_past_the_queue_get_a_503():
    engine = Echo()
    engine.open.clear()
    with serving(engine) as client, ThreadPoolExecutor(70) as pool:
        requests = {pool.submit(client.upload, str(number).encode()): str(number) for number in range(70)}
        answered = as_completed(requests, 60)
        refused = [next(answered).result().status_code for _ in range(6)]
        assert client.get("/health").status_code == 200
        engine.open.set()
        assert all(request.result().json() == {"caption": requests[request]} for request in answered)
    assert refused == [503] * 6 and sum(engine.batches) == 64 and max(engine.batches) == 8


def test_a_crash_of_the_model_is_answered_and_the_server_goes_on():
    with serving(Echo()) as client:
        assert [client.upload(content).status_code for content in (b"\xff", b"a dog")] == [500, 200]


def test_only_an_uploaded_file_is_taken():
    with serving(engine := Echo()) as client:
        for request in (
            {"data": {"image": "photos/a.jpg"}},
            {"json": {"image": "photos/a.jpg"}},
            {"files": {"photo": b"a dog"}},
            {"files": [("image", b"a dog"), ("image", b"a cat")]},
            {"content": b"a dog", "headers": {"Content-Type": "multipart/form-data; boundary=x"}},
        ):
            assert client.post("/caption", **request).status_code in (400, 422), request
    assert not engine.batches


def test_a_token_is_checked():
    with serving(Echo(), "sesame") as client:
        headers = [{}, {"Authorization": "Bearer other"}, {"Authorization": "Bearer sesame"}]
        assert [client.upload(b"a dog", headers=each).status_code for each in headers] == [401, 401, 200]


def test_another_address_needs_a_token(capzoo_cli, tiny_bundle, monkeypatch):
    monkeypatch.delenv("CAPZOO_TOKEN", raising=False)
    monkeypatch.setattr("socket.create_server", lambda *_, **__: pytest.fail("it began to listen"))
    assert "Set CAPZOO_TOKEN" in capzoo_cli("serve", "--model", tiny_bundle, "--host", "0.0.0.0", fails=True).err


def test_a_missing_extra_is_named(capzoo_cli, monkeypatch):
    monkeypatch.delitem(sys.modules, "capzoo.captioning.server", raising=False)
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert "pip install 'capzoo[serve]'" in capzoo_cli("serve", fails=True).err
