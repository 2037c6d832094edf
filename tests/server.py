"""A real `textgen app` in its own process, on loopback."""

import functools
import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import httpx

APP = (sys.executable, "-m", "textgen", "app")
# The same, but it loads a shipped model only when a test uses it.
LAZY_APP = (
    sys.executable,
    "-c",
    "import runpy; from textgen.service.studio import Studio; Studio.warm_up = lambda _: None; "
    "runpy.run_module('textgen', run_name='__main__')",
    "app",
)


class Server:
    def __init__(self, home, command=APP, cwd=None, **environment):
        self.home, self.command, self.cwd = Path(home), list(command), cwd
        self.environment = {k: v for k, v in os.environ.items() if k != "TEXTGEN_DATA"}
        self.environment |= {"TEXTGEN_HOME": str(home), **environment}
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.port = probe.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}/"

    def start(self):
        command = [*self.command, "--no-browser", "--port", str(self.port)]
        self.process = subprocess.Popen(
            command, env=self.environment, cwd=self.cwd, stdout=subprocess.PIPE, text=True
        )
        for line in self.process.stdout:
            if found := re.search(r"http\S+#key=\w+", line):
                self.host_url = found[0]
                return self
        raise RuntimeError("the server did not start")

    @functools.cached_property
    def config(self):
        return httpx.get(self.url + "config", timeout=30).json()

    def stop(self, how=signal.SIGINT):
        self.process.send_signal(how)
        self.process.stdout.close()
        return self.process.wait(20)

    __enter__ = start

    def __exit__(self, *_):
        self.stop()


def call(server, tab, method, token, headers=None, **values):
    """Call one of the page's own methods as a script would. Returns all that it replies."""
    [frame] = (each["id"] for each in server.config["components"] if each["props"].get("elem_id") == "frame")
    name, data, replies = "start", {"language": "en", "tab": tab, "method": method, "token": token}, ""
    data["values"] = values
    while data:
        asked = {"component_id": frame, "fn_name": name, "data": data, "session_hash": "script"}
        reply = httpx.post(
            server.url + "gradio_api/component_server/", json=asked, headers=headers, timeout=30
        )
        name, data, replies = "collect", reply.json().get("more"), replies + reply.text
    return replies
