"""A Hugging Face Space: the staged folder, and the GPU that ZeroGPU lends."""

import json
import pickle
import runpy
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib.metadata import version
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest

import textgen
from tests.helpers import STORY
from tests.server import Server, call
from textgen.inference import scoring
from textgen.service.identity import Identities
from textgen.service.workers import quick_tokens
from textgen.ui import zero_gpu

MODEL = "shakespeare/rnn"
stage = runpy.run_path(Path(__file__).parent.parent / "space" / "stage.py")["stage"]


@pytest.mark.parametrize(
    ("hardware", "python", "torch_pin"), [("zerogpu", "3.12.12", "2.11."), ("cpu", "3.14", "")]
)
def test_a_staged_space_holds_the_app_and_nothing_else(tmp_path, hardware, python, torch_pin):
    stage(hardware, tmp_path / "space")
    names = sorted(path.name for path in (tmp_path / "space").iterdir())
    assert names == ["README.md", "app.py", "checkpoints", "requirements.txt", "textgen"]
    readme, requirements = ((tmp_path / "space" / name).read_text("utf-8") for name in (names[0], names[3]))
    assert readme.startswith("---\n") and f'python_version: "{python}"' in readme
    assert f"sdk_version: {version('gradio')}" in readme
    assert requirements.count("torch==") == 1 and f"torch=={torch_pin}" in requirements
    assert "gradio" not in requirements and not list((tmp_path / "space").rglob("*.pyc"))


@pytest.fixture
def lender():
    """Stands in for ZeroGPU's service, with no quota left. Gives its address and what it was asked."""
    asked = {}

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            address = urlsplit(self.path)
            asked[address.path] = parse_qs(address.query)
            self.send_response(429 if address.path == "/schedule" else 200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps({"left": 0, "wait": 60}).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as service:
        threading.Thread(target=service.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{service.server_port}", asked
        service.shutdown()


@pytest.mark.skipif(sys.version_info >= (3, 15), reason="`spaces` has no build for this Python")
def test_with_the_real_spaces_package_the_page_answers_and_asks_in_the_visitors_name(tmp_path, lender):
    (address, asked), [model] = lender, textgen.load("ag-news/lstm")
    text = (STORY * 5)[: int(zero_gpu.WORTH_A_GPU * quick_tokens([model])) + 1]
    zero = {"SPACES_ZERO_DEVICE_API_URL": address, "ZEROGPU_OFFLOAD_DIR": str(tmp_path / "tensors")}
    stage("zerogpu", space := tmp_path / "space")
    with Server(tmp_path / "home", (sys.executable, "app.py"), space, SPACES_ZERO_GPU="1", **zero) as server:
        assert "/startup-report" in asked  # or the Space would be stopped
        token, visitor = Identities(server.home).admit(None), {"X-IP-Token": "e30.e30.visitor"}
        answer = call(server, "perplexity", "scores", token, visitor, models="ag-news/lstm", text=text)
    assert asked["/schedule"]["token"] == [visitor["X-IP-Token"]]
    assert f" {textgen.perplexity(model, text)[0].loss:.3f}</small>" in answer


@pytest.mark.parametrize("granted", [True, False])
def test_a_lent_gpu_scores_long_texts_and_the_cpu_does_if_it_is_refused(studio, monkeypatch, granted):
    models, asked = studio.library.models("a", MODEL), []

    def on_gpu(pickled, texts):
        asked.append(texts)
        if not granted:
            raise RuntimeError("quota exceeded")
        return [scoring.score(model, text) for model, text in zip(pickle.loads(pickled), texts, strict=True)]

    monkeypatch.setattr(zero_gpu, "quick_tokens", lambda _: 10)
    for text in (STORY[:50], STORY[:500]):
        [score] = zero_gpu.gpu_first(on_gpu)(models, [text], lambda _: None)
        assert score.loss == pytest.approx(scoring.score(models[0], text).loss, abs=1e-5)
    assert asked == [[STORY[:500]]]


@pytest.mark.gpu
def test_the_gpu_function_scores_as_the_cpu_does(studio):
    models = studio.library.models("a", MODEL)
    [score] = zero_gpu.score_on_gpu(pickle.dumps(models), [STORY])
    assert score.loss == pytest.approx(scoring.score(models[0], STORY).loss, abs=1e-3)
