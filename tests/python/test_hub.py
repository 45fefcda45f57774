"""Downloads, from a stand-in for the Hub on loopback."""

import hashlib
import http.server
import json
import os
import subprocess
import sys
import threading
from pathlib import Path
from urllib.parse import urlparse

import numpy as np
import onnx
import pytest

import tilewright
from checkpoints import write_folder
from encoders import write_encoder
from exports import Plain
from ggufs import write_case


class Hub(http.server.BaseHTTPRequestHandler):
    """It has one model, `a/b`. Each of the server's `revisions` is a folder."""

    def do_GET(self):
        server, path = self.server, urlparse(self.path).path
        commits = {hashlib.sha1(name.encode()).hexdigest(): name for name in server.revisions}
        revision, _, name = path.partition("/resolve/" if "/resolve/" in path else "/revision/")[
            2
        ].partition("/")
        revision = commits.get(revision, revision)
        if "/a/b/" not in path or revision not in server.revisions:
            self.send_response(403)
            self.send_header("X-Error-Message", "Ask the owner for access")
            self.send_header("Content-Length", "0")
            return self.end_headers()
        folder, commit = server.revisions[revision], hashlib.sha1(revision.encode()).hexdigest()
        files = [{"rfilename": str(each.relative_to(folder))} for each in folder.rglob("*.*")]
        body = (
            (folder / name).read_bytes()
            if name
            else json.dumps({"id": "a/b", "sha": commit, "siblings": files}).encode()
        )
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", hashlib.sha1(body).hexdigest())
        self.send_header("X-Repo-Commit", commit)
        self.end_headers()
        if self.command == "GET":
            server.fetched += [name] * bool(name)
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path):
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.revisions, server.fetched = {}, []
    threading.Thread(target=server.serve_forever, daemon=True).start()

    def evaluate(expression, offline=False):
        """In a new process, since the Hub's client reads its settings once."""
        environment = {name: value for name, value in os.environ.items() if "HF_" not in name} | {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(tmp_path / "home"),
            "HF_HUB_OFFLINE": str(int(offline)),
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "no_proxy": "127.0.0.1",
            "PYTHONPATH": str(Path(tilewright.__file__).parents[1]),
        }
        code = f"import sys, tilewright\ntry: print({expression})\n"
        code += "except tilewright.Error as error: print(error)"
        done = subprocess.run(
            [sys.executable, "-c", code], env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        server.stderr = done.stderr
        return done.stdout.strip()

    server.evaluate = evaluate
    yield server
    server.shutdown()
    server.server_close()


def tokens_of(folder):
    return str(tilewright.Generator(folder).generate([[1, 2]], 4))


def test_only_what_is_needed_is_fetched_and_only_once(hub, tmp_path):
    folder = hub.revisions["main"] = write_folder(tmp_path / "model", shards=2)
    needed = {path.name for path in folder.iterdir()}
    for name in ("trainer_state.json", "model-other.safetensors"):
        (folder / name).write_text("{}")
    call = "tilewright.Generator('a/b').generate([[1, 2]], 4)"
    assert "could not be downloaded" in hub.evaluate(call, offline=True)
    for offline in (False, False, True):
        assert hub.evaluate(call, offline) == tokens_of(folder)
        assert sorted(hub.fetched) == sorted(needed)
    assert hub.stderr == ""


def test_of_a_model_with_only_exports_one_is_fetched(hub, tmp_path):
    folder = hub.revisions["main"] = tmp_path / "model"
    (folder / "onnx").mkdir(parents=True)
    (folder / "config.json").write_text('{"model_type": "unheard_of"}')
    data = {"save_as_external_data": True, "location": "model.onnx_data"}
    onnx.save(Plain().build(), folder / "onnx/model.onnx", **data)
    (folder / "onnx/model_q4.onnx").write_text("not this one")
    for offline in (False, True):
        found = hub.evaluate("tilewright.Generator('a/b').generate([[1, 2]], 4)", offline)
        assert found == tokens_of(folder / "onnx/model.onnx")
    assert sorted(hub.fetched) == ["config.json", "onnx/model.onnx", "onnx/model.onnx_data"]


def test_a_revision(hub, tmp_path):
    hub.revisions = {
        "main": write_folder(tmp_path / "new"),
        "v1": write_folder(tmp_path / "old", "gpt2"),
    }
    wanted = tokens_of(tmp_path / "old")
    assert wanted != tokens_of(tmp_path / "new")
    assert (
        hub.evaluate("tilewright.Generator('a/b', revision='v1').generate([[1, 2]], 4)") == wanted
    )
    assert (
        hub.evaluate("tilewright.Generator('a/b@v1').generate([[1, 2]], 4)", offline=True) == wanted
    )
    with pytest.raises(tilewright.Error, match="has no revision"):
        tilewright.Generator(tmp_path / "old", revision="v1")


def test_a_refusal_keeps_the_hubs_reason(hub):
    assert "Ask the owner for access" in hub.evaluate("tilewright.Generator('a/private')")


def test_an_encoder_is_refused_as_a_decoder_before_its_weights_are_fetched(hub, tmp_path):
    folder = hub.revisions["main"] = write_encoder(
        tmp_path / "model", "dense, lower case and short"
    )
    assert "it is an encoder, for Embedder" in hub.evaluate("tilewright.Generator('a/b')")
    assert hub.fetched == ["config.json"]
    for offline in (False, True):
        found = json.loads(hub.evaluate("tilewright.Embedder('a/b').embed('w1').tolist()", offline))
        np.testing.assert_array_equal(found, tilewright.Embedder(folder).embed("w1"))


@pytest.mark.parametrize(
    ("keys", "advice"),
    [
        ({"is_encoder_decoder": True}, "an encoder-decoder cannot generate"),
        ({"architectures": ["ViTForImageClassification"]}, "it is no language model"),
        ({"architectures": ["NewForCausalLM"]}, "with its past and present"),
    ],
)
def test_advice_fits_the_kind_of_model(tmp_path, keys, advice):
    with pytest.raises(tilewright.Error, match=advice):
        tilewright.Generator(write_folder(tmp_path, model_type="new", **keys))


def test_tokens_alone_need_no_library_for_text(hub, tmp_path):
    call = f"Generator({str(write_folder(tmp_path))!r}).generate([[1]], 1)"
    modules = hub.evaluate(f"tilewright.{call}, *sys.modules").split()
    assert "numpy" in modules
    assert not {"huggingface_hub", "jinja2", "llguidance", "tokenizers", "tqdm"} & set(modules)


def test_a_safetensors_file_is_called_by_its_name(tmp_path):
    path = write_encoder(tmp_path) / "model.safetensors"
    for load in (tilewright.Generator, tilewright.Embedder, tilewright.InferenceSession):
        with pytest.raises(tilewright.Error, match="is a safetensors file"):
            load(path)
    with pytest.raises(tilewright.Error, match="is a Hugging Face folder"):
        tilewright.InferenceSession(tmp_path)


def test_a_gguf_file_is_fetched_with_its_shards_and_nothing_else(hub, tmp_path):
    folder = hub.revisions["v1"] = tmp_path / "model"
    (folder / "q4").mkdir(parents=True)
    whole = write_case(folder / "whole.gguf")
    write_case(folder / "q4/part.gguf", split_max_tensors=11)
    call = "tilewright.Generator('a/b/q4/part-00001-of-00002.gguf@v1').generate([[1, 2]], 4)"
    for offline in (False, True):
        assert hub.evaluate(call, offline) == tokens_of(whole)
    assert hub.fetched == [f"q4/part-0000{i}-of-00002.gguf" for i in (1, 2)]
    assert "as in 'a/c-GGUF/FILE.gguf'" in hub.evaluate("tilewright.Generator('a/c-GGUF')")
