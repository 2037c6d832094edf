"""The page inside the caller's own process: scripts, notebooks and public links."""

import os
import socket
import subprocess
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
import torch
from gradio import networking

import textgen
from tests.studio import ENDLESS, request, under_way, until
from textgen import TextgenError
from textgen.service.identity import HOST
from textgen.service.studio import Studio
from textgen.storage import home
from textgen.ui.server import Server

ROOT = Path(__file__).parent.parent


@pytest.fixture(autouse=True)
def tunnels(monkeypatch):
    """Stands in for Gradio's tunnel, and lists the ports that asked for one."""
    asked = []

    def open_tunnel(host, port, *_):
        asked.append(port)
        return "http://public.example"

    monkeypatch.setattr(networking, "setup_tunnel", open_tunnel)
    monkeypatch.setattr(Studio, "warm_up", lambda _: None)
    return asked


@pytest.fixture
def notebook(monkeypatch):
    """What a notebook would be asked to show."""
    shown, shell = [], SimpleNamespace(kernel=True)
    display = SimpleNamespace(display=lambda data, raw: shown.append(data["text/html"]))
    monkeypatch.setitem(sys.modules, "IPython", SimpleNamespace(get_ipython=lambda: shell))
    monkeypatch.setitem(sys.modules, "IPython.display", display)
    return shown


def test_it_returns_at_once_saves_on_closing_and_starts_again(tunnels, monkeypatch):
    monkeypatch.setenv("KAGGLE_KERNEL_RUN_TYPE", "Interactive")  # where Gradio would share unasked
    monkeypatch.setenv("GRADIO_SHARE", "True")
    threads, cores, proxy = set(threading.enumerate()), torch.get_num_threads(), os.environ.get("NO_PROXY")
    first = textgen.launch()
    assert httpx.get(first.url).status_code == 200 and first.url.startswith("http://127.0.0.1:")
    run = under_way(first.studio, "a", first.studio.start_run("a", request(steps=ENDLESS)))
    with textgen.launch(first.port) as second:  # as when a notebook's cell is run again
        view = second.studio.view("a", run)
        assert view.can_resume and view.step > 0 and second.url == first.url
    second.close()
    with pytest.raises(httpx.ConnectError):
        httpx.get(first.url)
    until(lambda: set(threading.enumerate()) <= threads)
    assert not tunnels and (torch.get_num_threads(), os.environ.get("NO_PROXY")) == (cores, proxy)


def test_a_public_link_is_made_when_asked_and_both_printed_links_use_it(tunnels, capsys, notebook):
    with textgen.launch(share=True) as server:
        key = server.studio.identities.passing_key
        assert tunnels == [server.port] and server.url == "https://public.example/"
        assert capsys.readouterr().out.split()[2::4] == [server.url, f"{server.url}#key={key}"]
        assert f'src="{server.url}#key={key}"' in notebook[0]
        assert "amazonaws" not in httpx.get(server.local_url).text
        assert server.studio.identities.owner(server.studio.identities.admit(None, key)) == HOST
    studio = Studio(home())
    assert studio.identities.owner(studio.identities.admit(None, key)) != HOST  # a saved notebook is no key
    studio.close()


def test_a_script_that_ends_without_closing_still_saves_its_run():
    script = """
import textgen
from tests.studio import ENDLESS, request, under_way
from textgen.service.studio import Studio
Studio.warm_up = lambda _: None
studio = textgen.launch().studio
under_way(studio, "a", studio.start_run("a", request(steps=ENDLESS, cells=["rnn", "gru"])))
"""
    ended = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert ended.returncode == 0 and "Traceback" not in ended.stderr
    assert list(home().glob("runs/*/resume/state.safetensors"))


def test_on_a_hub_the_frame_goes_through_the_hubs_proxy(notebook, monkeypatch):
    monkeypatch.setenv("JUPYTERHUB_SERVICE_PREFIX", "/user/ann/")
    with textgen.launch() as server:
        assert f'src="/user/ann/proxy/{server.port}/#key=' in notebook[0]


def test_a_failed_start_says_why_and_holds_nothing(monkeypatch):
    def refuse(*_):
        raise ValueError("no route")

    monkeypatch.setattr(networking, "setup_tunnel", refuse)
    with pytest.raises(TextgenError, match=r"public link \(no route\)"):
        textgen.launch(share=True)
    with (
        socket.create_server(("127.0.0.1", 0)) as taken,
        pytest.raises(TextgenError, match="Could not listen"),
    ):
        Server(None, taken.getsockname()[1], share=False)
    Studio(home()).close()
