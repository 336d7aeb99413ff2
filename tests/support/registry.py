"""Tiny stored models, and a local server that can play a web server or the Hugging Face Hub."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from capzoo.decoding.decode import decode
from capzoo.models.stored import StoredModel
from capzoo.registry.index import write_index
from support.models import random_layers

COMMIT = "c0ffee" + "0" * 34
REPOSITORY = "org/repo"


def stored(model, **provenance):
    model.provenance = provenance
    return StoredModel(Path("memory.ckpt"), model.describe(), model.state_dict())


def decoded(model):
    """The words and scores of fixed random features."""
    words, scores = decode(model, model.memory_of([random_layers(model)]), model.decoding)
    return words.tolist(), scores.tolist()


def measurement(split="test", cider_d=0.5, **changes):
    """As `capzoo test` writes scores.json."""
    intervals = {"cider_d": [cider_d - 0.03, cider_d + 0.04]}
    return {"cider_d": cider_d, "intervals": intervals, "split": split, "dataset": "pets"} | changes


@contextmanager
def edited_json(path):
    value = json.loads(path.read_text(encoding="utf-8"))
    yield value
    path.write_text(json.dumps(value), encoding="utf-8")


def files_under(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def isolate(tmp_path, monkeypatch):
    """Empty the built-in registry, and return its folder."""
    monkeypatch.setattr("capzoo.registry.catalogue.zoo_folder", lambda: tmp_path / "built-in")
    write_index(tmp_path / "built-in" / "pretrained" / "index.json", {})
    return tmp_path / "built-in" / "pretrained"


class _Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self._answer()

    def do_GET(self):
        body = self._answer()
        self.wfile.write(body[: len(body) // 2] if self.path.endswith(self.server.cut) else body)

    def _answer(self):
        self.server.requests.append(self.path)
        hub = re.fullmatch(r"/([^/]+/[^/]+)/resolve/([^/]+)/(.+)", self.path)
        path = self.server.folder / (hub[3] if hub else self.path[1:])
        if self.path.startswith(f"/api/models/{REPOSITORY}/tree/{COMMIT}"):
            return self._listing()
        if hub and hub[1] == "org/gated":
            missing = "GatedRepo"
        elif hub and hub[1] != REPOSITORY:
            missing = "RepoNotFound"
        elif hub and hub[2] not in ("main", COMMIT):
            missing = "RevisionNotFound"
        else:
            missing = None if path.is_file() else "EntryNotFound"
        body = b"" if missing else path.read_bytes()
        self.send_response({None: 200, "GatedRepo": 403}.get(missing, 404))
        if missing and not getattr(self.server, "is_mirror", False):
            self.send_header("X-Error-Code", missing)
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("ETag", f'"{hashlib.sha256(body).hexdigest()}"')
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        return body

    def _listing(self):
        files = [file for file in self.server.folder.iterdir() if file.is_file()]
        listed = [{"type": "file", "path": file.name, "size": file.stat().st_size, "oid": "0"} for file in files]
        self.send_response(200)
        self.end_headers()
        return json.dumps(listed).encode()

    def log_message(self, *arguments):
        pass


class Server(ThreadingHTTPServer):
    """Serves a folder both at its root and as the Hub's repository org/repo. Files that end in `cut` stop halfway."""

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder, self.requests, self.cut = folder, [], ()
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self):
        self.shutdown()
        self.server_close()

    def __exit__(self, *error):
        self.stop()
