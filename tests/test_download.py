"""Downloads, against a server on loopback."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from textgen import TextgenError, load_corpus
from textgen.data import download, named

BODY = b"a few words to download\n" * 9000


@pytest.fixture
def source(monkeypatch):
    """Serves the corpus `names`. Set `mode` to make it misbehave."""
    release = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if server.mode == "silent":
                release.wait(5)
                return
            self.send_response(200)
            self.send_header("Content-Length", str(len(BODY)))
            self.end_headers()
            self.wfile.write({"whole": BODY, "wrong": BODY.upper(), "cut": BODY[:999]}[server.mode])

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.mode, url = "whole", f"http://127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    corpus = named.Named({}, {"train": "names.txt"}, url, {"train": hashlib.sha256(BODY).hexdigest()})
    monkeypatch.setitem(named.NAMED, "names", corpus)
    monkeypatch.setattr(download, "PATIENCE", 1)
    monkeypatch.delenv("TEXTGEN_DATA", raising=False)
    monkeypatch.setattr("datasets.config.HF_HUB_OFFLINE", False)
    monkeypatch.setattr("datasets.config.HF_ENDPOINT", url)
    yield server
    release.set()
    server.shutdown()
    server.server_close()


def test_a_corpus_is_downloaded_once_with_progress(source):
    progress = []
    assert load_corpus("names", progress=lambda *now: progress.append(now)).characters == len(BODY)
    assert len(progress) > 1 and progress[-1] == (len(BODY), len(BODY))
    source.mode = "silent"
    assert load_corpus("names").characters == len(BODY)


@pytest.mark.parametrize(("mode", "reason"), [("wrong", "checksum"), ("cut", "cut"), ("silent", "no answer")])
def test_a_failed_download_says_how_to_supply_the_corpus_and_leaves_nothing(source, mode, reason):
    source.mode = mode
    with pytest.raises(TextgenError, match=f"{reason}.*names.txt.*TEXTGEN_DATA"):
        load_corpus("names")
    assert not list(named.download_folder("names").glob("*"))
    source.mode = "whole"
    assert load_corpus("names").characters == len(BODY)


@pytest.mark.parametrize(("name", "remedy"), [("ag-news", "TEXTGEN_DATA"), ("hf:owner/name", "HF_ENDPOINT")])
def test_a_silent_hub_is_given_up_on(source, name, remedy):
    source.mode = "silent"
    with pytest.raises(TextgenError, match=f"no answer.*{remedy}"):
        load_corpus(name)


@pytest.mark.parametrize("name", ["ag-news", "text8", "hf:owner/name"])
def test_hub_datasets_keep_their_splits(source, name, monkeypatch):
    import datasets

    texts = {"train": ['one, "two"', "three"], "validation": ["one"], "test": ["three one"]}
    parts = datasets.DatasetDict(
        {split: datasets.Dataset.from_dict({"text": t}) for split, t in texts.items()}
    )
    builder = SimpleNamespace(
        info=datasets.DatasetInfo(),
        config=datasets.BuilderConfig(),
        download_and_prepare=lambda: None,
        as_dataset=lambda: parts,
    )
    monkeypatch.setattr(datasets, "load_dataset_builder", lambda *_: builder)
    corpus = load_corpus(name, {"tokens": "whitespace"})
    assert set(corpus.vocabulary.tokens[4:]) == {"one,", '"two"', "three"}
    assert corpus.vocabulary.tokens[corpus.held_out["test"][0]] == "three"
