"""The server through `gradio_client` and raw HTTP."""

import json
import re
import secrets
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import httpx
import pytest
from gradio_client import Client
from gradio_client.exceptions import AppError

import textgen
from tests.helpers import STORY
from tests.server import Server
from textgen.service.identity import Identities
from textgen.service.studio import Studio


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """It starts with one finished run, which belongs to `server.token`."""
    studio = Studio(home := tmp_path_factory.mktemp("home"))
    token = studio.identities.admit(None)
    asked = {"corpus": "text", "text": STORY, "choices": {"steps": 2, "cells": "rnn"}}
    run = studio.start_run(studio.identities.owner(token), asked)
    studio.runs[run.id].done.wait(60)
    studio.queue.close(1)
    with Server(home) as running:
        running.run, running.token = run, token
        running.config = httpx.get(running.url + "config").json()
        yield running


def post(server, handler, token, value):
    """Call one of the page's own handlers as a script would, with `value` in every field."""
    event = next(each for each in server.config["dependencies"] if each["api_name"] == f"page_{handler}")
    session, data = secrets.token_hex(6), [token] + [value] * (len(event["inputs"]) - 1)
    joined = httpx.post(
        server.url + "gradio_api/queue/join",
        json={"data": data, "fn_index": event["id"], "session_hash": session},
    )
    return (
        httpx.get(server.url + f"gradio_api/queue/data?session_hash={session}", timeout=30).text
        if joined.is_success
        else joined.text
    )


def test_the_documented_client_example_runs(server, capsys):
    page = (Path(__file__).parent.parent / "docs" / "http.md").read_text(encoding="utf-8")
    example, names = re.search(r"```python\n(.*?)```", page, re.S)[1], {}
    exec(example.replace("http://127.0.0.1:7860/", server.url), names)
    assert list(names["texts"]) == ["rnn", "lstm", "gru"]
    expected = textgen.perplexity("ag-news", "Oil prices rose on Monday.")
    assert [row["loss"] for row in names["scores"]] == pytest.approx(
        [score.loss for score in expected], abs=1e-4
    )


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
    stranger = Identities(server.home).admit(None)
    assert server.run.link in post(server, "watch", server.token, server.run.id)
    assert server.run.id in post(server, "find_runs", server.token, None)
    assert server.run.id not in post(server, "find_runs", stranger, None)
    for handler in ("watch", "stop", "use", "resume", "delete", "publish"):
        answer = post(server, handler, stranger, server.run.id)
        assert "problem" in answer and server.run.link not in answer and server.run.title[:8] not in answer
        assert "does not know this browser" in post(server, handler, "host.forged", server.run.id)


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
        for handler in ("add_upload", "add_import", "start", "new_set"):
            for path in (url, str(server.home / "secret")):
                assert "no file but an upload" in post(
                    server, handler, server.token, {"path": path, "meta": {"_type": "gradio.FileData"}}
                )
        assert "problem" in post(server, "add_upload", server.token, [])
        for route in ("file=", "proxy="):
            assert httpx.get(f"{server.url}gradio_api/{route}{url}").status_code == 404
        listener.shutdown()
    assert not asked


@pytest.mark.parametrize(("route", "message"), [("upload", "50 MB"), ("queue/join", "2,000,000")])
def test_an_oversized_request_is_refused_before_it_is_read(server, route, message):
    from http.client import HTTPConnection

    connection = HTTPConnection("127.0.0.1", server.port, timeout=20)
    connection.request("POST", f"/gradio_api/{route}", headers={"Content-Length": str(10**8)})
    answer = connection.getresponse()
    assert answer.status == 413 and message in json.load(answer)["detail"]
    connection.close()
