import socket

import pytest

from capzoo.registry.publish import publish
from support.models import tiny_model
from support.registry import Server, isolate, stored


@pytest.fixture
def built_in(tmp_path, monkeypatch):
    return isolate(tmp_path, monkeypatch)


@pytest.fixture
def model():
    return tiny_model("xlan")


@pytest.fixture
def registry(tmp_path, model, built_in):
    publish(stored(model), tmp_path / "registry", "tiny")
    return tmp_path / "registry"


@pytest.fixture
def cache(tmp_path, monkeypatch, registry):
    monkeypatch.setenv("CAPZOO_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def server(registry, cache, monkeypatch):
    with Server(registry) as server:
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(socket, "getaddrinfo", _only_port(server.server_port))
        # The Hub's client made these from HF_ENDPOINT and its like when it was imported.
        template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr("huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", server.url)
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", True)
        # transformers keeps its first client, with the endpoint of that moment. Older versions keep none.
        monkeypatch.setattr("transformers.utils.hub._hf_api", None, raising=False)
        yield server


def _only_port(allowed):
    """If a client is not redirected as intended, the test must fail before anything is sent elsewhere."""
    look_up = socket.getaddrinfo

    def guarded(host, port, *arguments, **options):
        if (host, port) != ("127.0.0.1", allowed):
            pytest.fail(f"A client tried to reach {host}:{port}")
        return look_up(host, port, *arguments, **options)

    return guarded
