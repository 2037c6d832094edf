"""`hf:` names, through the real `datasets` library and a small Hub on loopback."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

COMMIT = "a" * 40
CARD = """---
configs:
- config_name: small
  data_files: [{split: train, path: small-train.csv}, {split: validation, path: small-dev.csv}]
- config_name: large
  data_files: [{split: train, path: large.csv}]
---
"""
FILES = {
    "README.md": CARD,
    "small-train.csv": "text\none two\nthree\n",
    "small-dev.csv": "text\ntwo\n",
    "large.csv": "text\n" + "many words\n" * 1000,
}
# `datasets` reads its settings as it is imported, so it runs in a process of its own.
CLIENT = """
import sys
from textgen.data.corpus import load_corpus
from textgen.messages import TextgenError
for name in sys.stdin:
    try:
        print(load_corpus(name.strip(), most=5000).summary()["splits"], flush=True)
    except TextgenError as error:
        print(error, flush=True)
"""


class Hub(BaseHTTPRequestHandler):
    def answer(self):
        path = unquote(urlsplit(self.path).path)
        form = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        entries = [{"type": "file", "path": n, "size": len(text), "oid": n} for n, text in FILES.items()]
        if "/resolve/" in path:
            body = FILES.get(name := path.rpartition("/")[2])
            self.server.fetched += [name] * (self.command == "GET")
        elif "/paths-info/" in path:
            body = json.dumps(
                [entry for entry in entries if entry["path"] in parse_qs(form).get("paths", form)]
            )
        elif "/tree/" in path:
            body = json.dumps(entries) if path.rstrip("/").endswith(COMMIT) else None
        else:
            body = json.dumps({"id": "owner/name", "sha": COMMIT})
        self.send_response(404 if body is None else 200)
        if body is None:
            self.send_header("X-Error-Code", "EntryNotFound")
        data = (body or "").encode()
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("ETag", hashlib.sha1(data).hexdigest())
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(data)

    do_GET = do_HEAD = do_POST = answer

    def log_message(self, *_):
        pass


def test_configs_the_size_limit_and_the_cache(tmp_path):
    hub = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    hub.fetched = []
    threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
    settings = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    settings |= {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": str(tmp_path)}
    settings |= {"HF_HUB_DISABLE_TELEMETRY": "1"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", CLIENT], env=settings, **pipes) as client:

        def load(config):
            print(f"hf:owner/name{config}", file=client.stdin, flush=True)
            return client.stdout.readline().strip()

        try:
            assert load("").endswith("small, large.") and load(":tiny").endswith("small, large.")
            assert "the limit is" in load(":large") and "large.csv" not in hub.fetched
            assert load(":small") == "{'train': 14, 'valid': 4}"
        finally:
            hub.shutdown()
            hub.server_close()
        assert load(":small") == "{'train': 14, 'valid': 4}"
        assert "no connection" in load(":large")
