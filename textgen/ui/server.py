"""Start the page, say where it is, and stop it cleanly."""

import contextlib
import os
import shutil
import signal
import socket
import sys
import tempfile
import threading
import webbrowser
from pathlib import Path

import gradio as gr
from starlette.middleware import Middleware

from textgen.messages import TextgenError
from textgen.models import hardware
from textgen.service import limits
from textgen.service.studio import Studio
from textgen.storage import home
from textgen.ui.gate import Gate, routes
from textgen.ui.page import build
from textgen.ui.words import STATIC


def serve(host: str | None, port: int | None, open_browser: bool) -> None:
    """Serve until Ctrl-C, then save the running job and end the process."""
    hardware.prepare_thread(1)
    uploads = Path(tempfile.mkdtemp(prefix="textgen-")).resolve()
    os.environ["GRADIO_TEMP_DIR"] = str(uploads)
    # Gradio checks on itself over loopback, which must not go through a proxy.
    os.environ["NO_PROXY"] = os.environ["no_proxy"] = (
        os.environ.get("NO_PROXY", os.environ.get("no_proxy", "")) + ",localhost,127.0.0.1"
    )
    studio, stop = Studio(home()), threading.Event()
    threading.Thread(target=studio.warm_up, daemon=True).start()
    blocks = build(studio, uploads)
    theme = gr.themes.Default(
        primary_hue="indigo",
        text_size="lg",
        spacing_size="sm",
        font=["system-ui", "sans-serif"],
        font_mono=["ui-monospace", "monospace"],
    )
    scripts = _static("page.js", "plot.js", "lab.js")
    try:
        blocks.launch(
            server_name=host, server_port=port, prevent_thread_lock=True, quiet=True, ssr_mode=False,
            theme=theme, css=_static("page.css"), head=f"<script>{scripts}</script>",
            footer_links=[], run_history=False, enable_monitoring=False, mcp_server=False,
            max_threads=400, max_file_size=limits.UPLOAD_MB * 10**6, state_session_capacity=200,
            app_kwargs={"middleware": [Middleware(Gate, uploads=uploads)], "routes": routes(studio)},
        )  # fmt: skip
    except OSError as error:
        raise TextgenError(
            "Could not listen there ({reason:.80}). Try another --port or --host.", reason=str(error)
        ) from error
    for name in (signal.SIGINT, signal.SIGTERM):
        signal.signal(name, lambda *_: stop.set())

    address = str(blocks.local_url)
    if "SPACE_ID" not in os.environ:  # a Space's log may be read by others
        host_link = f"{address}#key={studio.identities.host_key}"
        shared = (
            f"http://{_own_address()}:{blocks.server_port}/" if blocks.server_name == "0.0.0.0" else address
        )
        print(f"For everyone: {shared}\nFor the host:  {host_link}", flush=True)
        if open_browser:
            threading.Thread(target=webbrowser.open, args=(host_link,), daemon=True).start()
    while not stop.wait(0.2):  # on Windows an endless wait would not see Ctrl-C
        pass
    studio.queue.close(patience=1.6)
    shutil.rmtree(uploads, ignore_errors=True)
    sys.stdout.flush()
    os._exit(0)  # Gradio would wait seconds for open streams; every file is whole at all times


def _static(*names: str) -> str:
    return "\n".join((STATIC / name).read_text(encoding="utf-8") for name in names)


def _own_address() -> str:
    """This machine's address on the local network."""
    with contextlib.suppress(OSError), socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
        probe.connect(("<broadcast>", 9))  # sends nothing: it only picks an interface
        return str(probe.getsockname()[0])
    return socket.gethostname()
