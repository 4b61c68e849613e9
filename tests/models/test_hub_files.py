"""Fetching from the hub, which a server in this process plays."""

import hashlib
import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import constants

import fastood
from fastood.models.hub_files import commit_of, using_transformers
from fastood.models.weights import read_model
from tests.hub_models import save_model
from tests.support import assert_same_weights, toy_recipe

pytestmark = pytest.mark.slow

OLD, NEW = "a" * 40, "b" * 40


class Files(BaseHTTPRequestHandler):
    def do_HEAD(self):
        hub = self.server
        hub.requests.append(self.path)
        if hub.state == "down":
            return None
        *_, revision, name = self.path.partition("?")[0].split("/")
        commit = hub.head if revision == "main" else revision
        file = hub.folder / commit / name
        status, headers, content = 200, {"X-Repo-Commit": commit}, b""
        if hub.state == "gated":
            status, headers = 401, {"X-Error-Code": "GatedRepo"}
        elif not file.parent.is_dir():
            status, headers = 404, {"X-Error-Code": "RevisionNotFound"}
        elif not file.is_file():
            status, headers["X-Error-Code"] = 404, "EntryNotFound"
        else:
            content = file.read_bytes()
            headers["ETag"] = hashlib.sha256(content).hexdigest()
        self.send_response(status)
        for key, value in (headers | {"Content-Length": len(content)}).items():
            self.send_header(key, value)
        self.end_headers()
        return content

    def do_GET(self):
        self.wfile.write(self.do_HEAD() or b"")

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    save_model(tmp_path / OLD)
    save_model(tmp_path / NEW, num_hidden_layers=1)
    server = ThreadingHTTPServer(("127.0.0.1", 0), Files)
    server.folder, server.head, server.state, server.requests = tmp_path, OLD, "up", []
    threading.Thread(target=server.serve_forever, daemon=True).start()
    address = f"http://127.0.0.1:{server.server_port}"
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "ENDPOINT", address)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    yield server
    server.shutdown()
    server.server_close()


@pytest.fixture
def fit(data, tmp_path):
    def call(name, *keys):
        commit_of.cache_clear()  # As in a new process.
        model = "model={name: 'hf:makers/tiny', pretrained: true, freeze: true}"
        fastood.fit(toy_recipe(data, f"output={tmp_path / name}", model, "optim.epochs=1", *keys))
        return tmp_path / name

    return call


def test_a_run_records_its_commit_and_keeps_to_it(hub, fit):
    run = fit("run")
    assert json.loads((run / "run.json").read_text())["model"]["revision"] == OLD
    hub.head = NEW
    assert read_model(fit("later") / "model.safetensors")[1].origin.revision == NEW
    pinned = fit("pinned", f"model.revision={OLD}")
    (run / "model.safetensors").unlink()
    assert_same_weights(fit("run"), pinned)
    with pytest.raises(fastood.InputError, match=r"no such revision.*model\.revision"):
        fit("misspelt", "model.revision=v9")


def test_a_cached_model_needs_one_try_at_a_hub_that_is_down(hub, fit):
    run = fit("run")
    hub.state, hub.requests = "down", []
    assert_same_weights(fit("offline"), run)
    assert len([path for path in hub.requests if "makers/tiny" in path]) == 1


def test_a_gated_model_says_to_log_in(hub, fit):
    hub.state = "gated"
    with pytest.raises(fastood.InputError, match=r"It is gated.*hf auth login"):
        fit("run")


def test_an_old_transformers_is_imported_without_the_kernels_that_break_it(monkeypatch):
    kernels, seen = object(), []

    def as_in_5_0(_):
        seen.append(sys.modules["kernels"])
        if seen[-1]:
            raise ValueError("Either a revision or a version must be specified.")

    monkeypatch.setitem(sys.modules, "kernels", kernels)
    monkeypatch.setattr("fastood.models.hub_files.import_module", as_in_5_0)
    with using_transformers("hf:makers/tiny"):
        assert seen == [kernels, None] and sys.modules["kernels"] is kernels
