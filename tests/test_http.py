"""The server through `gradio_client` and raw HTTP."""

import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import httpx
import pytest
from gradio_client import Client
from gradio_client.exceptions import AppError
from plotly.offline import get_plotlyjs

import textgen
from tests.helpers import STORY
from tests.server import LAZY_APP, Server, call
from tests.studio import finish, request
from textgen.service.identity import Identities
from textgen.service.studio import Studio


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """It starts with one finished run, which belongs to `server.token`. It may be reached under /lab too."""
    studio = Studio(home := tmp_path_factory.mktemp("home"))
    token = studio.identities.admit(None)
    owner = studio.identities.owner(token)
    run = studio.shelf.get(owner, finish(studio, owner, request(cells=["rnn"])).row.id)
    studio.close()
    with Server(home, LAZY_APP, GRADIO_ROOT_PATH="/lab") as running:
        running.run, running.token = run, token
        yield running


def test_the_documented_client_example_runs(server, capsys):
    page = (Path(__file__).parent.parent / "docs" / "http.md").read_text(encoding="utf-8")
    example, names = re.search(r"```python\n(.*?)```", page, re.S)[1], {}
    exec(example.replace("http://127.0.0.1:7860/", server.url), names)
    assert list(names["texts"]) == ["rnn", "lstm", "gru"]
    expected = textgen.perplexity("ag-news", "Oil prices rose on Monday.")
    assert [row["loss"] for row in names["scores"]] == pytest.approx(
        [score.loss for score in expected], abs=1e-4
    )


@pytest.mark.parametrize("encoding", ["br, gzip", "gzip", "identity"])
def test_plotlys_script_arrives_whole_packed_or_not(server, encoding):
    reply = httpx.get(server.url + "plotly.min.js", headers={"Accept-Encoding": encoding})
    assert reply.text == get_plotlyjs() and "javascript" in reply.headers["content-type"]
    assert reply.headers.get("content-encoding") == (None if encoding == "identity" else "gzip")


def test_a_seed_gives_the_same_text_in_a_crowd_and_errors_are_clear(server):
    client = Client(server.url, verbose=False)

    def generate(seed):
        return client.predict("ag-news", "Stocks", 0.9, 60, seed, api_name="/generate")

    with ThreadPoolExecutor(6) as crowd:
        assert list(crowd.map(generate, range(6))) == list(map(generate, range(6)))
    with pytest.raises(AppError, match="allows 2,000"):
        client.predict("ag-news", "", 1, 10**6, 0, api_name="/generate")
    for name in (server.run.id, str(server.home / "runs" / server.run.id)):
        with pytest.raises(AppError, match="no model"):
            client.predict(name, "text", api_name="/perplexity")


def test_a_stranger_cannot_list_stop_use_or_delete_a_run(server):
    stranger, run = Identities(server.home).admit(None), server.run
    assert run.link in call(server, "train", "details", server.token, id=run.id)
    assert run.id in call(server, "train", "runs", server.token)
    assert run.id not in call(server, "train", "runs", stranger)
    for method in ("race", "details", "stop", "use", "resume", "again", "delete", "publish"):
        answer = call(server, "train", method, stranger, id=run.id, run=run.id)
        assert "problem" in answer and run.link not in answer and run.title[:8] not in answer
        assert "does not know this browser" in call(server, "train", method, "host.forged", id=run.id)


def test_every_token_of_a_score_is_a_streamed_download(server):
    answer = call(server, "perplexity", "scores", server.token, models=server.run.id, text=STORY)
    table = httpx.get(server.url + re.search(r"download/\w+/scores.csv", answer)[0])
    assert table.headers["transfer-encoding"] == "chunked" and len(table.text.splitlines()) == len(STORY) + 1


@pytest.mark.parametrize("prefix", ["", "lab/"])
def test_the_gate_stands_under_a_path_prefix_too(server, prefix):
    url = server.url + prefix
    [stored] = httpx.post(url + "gradio_api/upload", files={"files": ("mine.txt", b"private")}).json()
    assert Path(stored).read_bytes() == b"private" and httpx.get(url + "config").status_code == 200
    for under in (url, url + "lab/", url + "/"):
        for route in (f"file={stored}", f"file/{stored}", "deep_link?session_hash=script"):
            answer = httpx.get(f"{under}gradio_api/{route}")
            assert answer.status_code == 404 and "private" not in answer.text
    assert httpx.post(url + "gradio_api/queue/join", json={"data": [{"path": "/a"}]}).status_code == 400
    assert httpx.get(url + "zh?question=3").headers["location"] == "./?question=3&language=zh"


def test_only_the_secret_link_downloads(server):
    path = server.home / "runs" / server.run.id / "rnn.safetensors"
    assert httpx.get(f"{server.url}download/{server.run.link}/rnn.safetensors").content == path.read_bytes()
    for route in (
        f"download/{server.run.id}/rnn.safetensors",
        f"download/{server.run.link}/item.json",
        f"gradio_api/file={path}",
        "gradio_api/deep_link?session_hash=x",
    ):
        assert httpx.get(server.url + route).status_code == 404


def test_nothing_makes_the_server_fetch_a_url_or_read_a_path(server):
    asked = []

    class Listener(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(404)

    with HTTPServer(("127.0.0.1", 0), Listener) as listener:
        threading.Thread(target=listener.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{listener.server_port}/file.txt"
        for path in (url, str(server.home / "secret")):
            shaped = {"path": path, "meta": {"_type": "gradio.FileData"}}
            assert "no file but an upload" in call(server, "train", "start", server.token, pasted=shaped)
            joined = httpx.post(server.url + "gradio_api/queue/join", json={"data": [shaped], "fn_index": 0})
            assert "no file but an upload" in joined.text
            for method in ("add_upload", "add_import"):
                assert "problem" in call(server, "train", method, server.token, files=[{"upload": path}])
        assert "problem" in call(server, "train", "add_upload", server.token, files=[])
        for route in ("file=", "proxy="):
            assert httpx.get(f"{server.url}gradio_api/{route}{url}").status_code == 404
        listener.shutdown()
    assert not asked


@pytest.mark.parametrize("prefix", ["", "/lab"])
@pytest.mark.parametrize(("route", "message"), [("upload", "50 MB"), ("queue/join", "2,000,000")])
def test_an_oversized_request_is_refused_before_it_is_read(server, prefix, route, message):
    from http.client import HTTPConnection

    connection = HTTPConnection("127.0.0.1", server.port, timeout=20)
    connection.request("POST", f"{prefix}/gradio_api/{route}", headers={"Content-Length": str(10**8)})
    answer = connection.getresponse()
    assert answer.status == 413 and message in json.load(answer)["detail"]
    connection.close()
