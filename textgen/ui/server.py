"""Start the page, say where it is, and stop it cleanly."""

import asyncio
import atexit
import contextlib
import html
import os
import socket
import sys
import tempfile
import threading
from collections.abc import AsyncIterator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

from gradio import networking, tunneling
from starlette.middleware import Middleware

from textgen.messages import TextgenError
from textgen.models import hardware
from textgen.service import limits
from textgen.service.studio import Studio
from textgen.storage import home
from textgen.ui import page, zero_gpu
from textgen.ui.endpoints import routes
from textgen.ui.gate import Gate
from textgen.ui.words import STATIC

THREADS = 400  # for calls that block: a whole class may be waiting for one corpus to be read
FRAME_HEIGHT = 760  # pixels, in a notebook
_running: dict[Path, "Server"] = {}  # by home folder


def launch(port: int | None = None, share: bool = False, cells: Sequence[type] = ()) -> "Server":
    """Start the page and return at once. In a notebook it is shown in the cell's output.

    `share` asks for a public link. `cells` are classes of your own, which the page can then train.
    Launching again closes the page that was launched before.
    """
    if earlier := _running.get(home()):
        earlier.close()
    server = Server(None, port, share, cells)
    key = server.studio.identities.passing_key
    print(server.links(key), flush=True)
    _show_in_notebook(server, key)
    return server


class Server:
    """A running page. `url` is the address to give to others."""

    def __init__(self, host: str | None, port: int | None, share: bool, cells: Sequence[type] = ()) -> None:
        self._root = os.environ.get("GRADIO_ROOT_PATH", "").rstrip("/")
        with contextlib.ExitStack() as undo:  # if a step fails, the ones before it are undone
            self.studio = Studio(home(), cells, zero_gpu.scorer())
            warming = threading.Thread(target=self.studio.warm_up, name="warm-up", daemon=True)
            warming.start()
            undo.callback(warming.join)
            undo.callback(self.studio.close)
            scratch = undo.enter_context(
                tempfile.TemporaryDirectory("", "textgen-", ignore_cleanup_errors=True)
            )
            undo.enter_context(_environment(uploads := Path(scratch).resolve()))
            self._blocks = page.build(self.studio, uploads)
            self._listen(host, port, uploads)
            undo.callback(self._stop_listening)
            self.port, self.local_url = int(self._blocks.server_port), str(self._blocks.local_url)
            self.public = share or "://" in self._root
            self.url = self._open_tunnel() if share else self._address()
            _running[home()] = self
            undo.callback(_running.pop, home(), None)
            self._undo = undo.pop_all()

    def close(self) -> None:
        """Save the running job, and free the port and the home folder. Closing twice does nothing."""
        self._undo.close()

    def host_url(self, key: str) -> str:
        return f"{self.url if self.public else self.local_url}#key={key}"

    def links(self, key: str) -> str:
        return f"For everyone: {self.url}\nFor the host:  {self.host_url(key)}"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<textgen page at {self.url}>"

    def _listen(self, host: str | None, port: int | None, uploads: Path) -> None:
        prefix = urlsplit(self._root).path.strip("/")
        gate = Middleware(Gate, uploads=uploads, prefix=prefix and f"/{prefix}")
        try:
            if host:  # Gradio would try a hundred ports, for five seconds each
                family = socket.AF_INET6 if ":" in host else socket.AF_INET
                socket.create_server((host.strip("[]"), 0), family=family).close()
            self._blocks.launch(
                server_name=host, server_port=port, share=False, root_path="", num_workers=0,
                prevent_thread_lock=True, inline=False, quiet=True, ssr_mode=False, pwa=False,
                theme=page.theme(), css=_static("*.css"), head=f"<script>{_static('*.js')}</script>",
                footer_links=[], run_history=False, enable_monitoring=False, mcp_server=False,
                max_threads=THREADS, max_file_size=limits.UPLOAD_MB * 10**6, state_session_capacity=200,
                app_kwargs={"middleware": [gate], "routes": routes(self.studio), "lifespan": _many_threads},
            )  # fmt: skip
        except (OSError, OverflowError) as error:
            raise TextgenError(
                "Could not listen there ({reason:.80}). Try another --port or --host.", reason=str(error)
            ) from error

    def _stop_listening(self) -> None:
        for tunnel in tunneling.CURRENT_TUNNELS:
            if tunnel.local_port == self._blocks.server_port:
                tunnel.kill()
        self._blocks.server.config.timeout_graceful_shutdown = 2  # seconds, for open requests
        self._blocks.close(verbose=False)

    def _address(self) -> str:
        if self.public:
            return self._root + "/"
        return (
            f"http://{_own_address()}:{self.port}/"
            if self._blocks.server_name == "0.0.0.0"
            else self.local_url
        )

    def _open_tunnel(self) -> str:
        """Gradio's own `share=True` would also make every browser fetch the page's scripts from its site."""
        try:
            url = networking.setup_tunnel(
                self._blocks.server_name, self.port, self._blocks.share_token, None, None
            )
        except Exception as error:
            raise TextgenError(
                "Could not make a public link ({reason:.80}). Check the network, or start without sharing.",
                reason=str(error),
            ) from error
        return f"https://{urlsplit(url).netloc}/"


def _save_at_exit() -> None:
    for server in list(_running.values()):
        server.studio.close()


# `atexit` comes too late: Python has by then closed the thread pools that a race needs in order to stop.
getattr(threading, "_register_atexit", atexit.register)(_save_at_exit)


@contextlib.asynccontextmanager
async def _many_threads(_: object) -> AsyncIterator[None]:
    """asyncio's own pool has six threads on a small machine."""
    pool = ThreadPoolExecutor(THREADS, "call", hardware.prepare_thread, (1,))
    asyncio.get_running_loop().set_default_executor(pool)
    yield


@contextlib.contextmanager
def _environment(uploads: Path) -> Iterator[None]:
    """What Gradio takes from the environment alone. It checks on itself over loopback, with no proxy."""
    direct = os.environ.get("NO_PROXY", os.environ.get("no_proxy", "")) + ",localhost,127.0.0.1"
    wanted = {"GRADIO_TEMP_DIR": str(uploads), "GRADIO_ANALYTICS_ENABLED": "False"}
    wanted["GRADIO_ANALYTICS_CACHE_FREQUENCY"] = str(10**12)  # or it tabulates all past requests at each one
    wanted |= {"NO_PROXY": direct, "no_proxy": direct}
    before = {name: os.environ[name] for name in wanted if name in os.environ}
    os.environ.update(wanted)
    try:
        yield
    finally:
        for name in wanted:
            os.environ.pop(name, None)
        os.environ.update(before)


def _static(pattern: str) -> str:
    paths = sorted(STATIC.glob(pattern), key=lambda path: (path.stem != "page", path.name))
    return "\n".join(path.read_text(encoding="utf-8") for path in paths)


def _own_address() -> str:
    """This machine's address on the local network."""
    with contextlib.suppress(OSError), socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
        probe.connect(("<broadcast>", 9))  # sends nothing: it only picks an interface
        return str(probe.getsockname()[0])
    return socket.gethostname()


def _show_in_notebook(server: Server, key: str) -> None:
    ipython = sys.modules.get("IPython")
    if not (ipython and hasattr(ipython.get_ipython(), "kernel")):
        return
    if not server.public and (colab := sys.modules.get("google.colab")):
        colab.output.serve_kernel_port_as_iframe(server.port, path=f"/#key={key}", height=FRAME_HEIGHT)
        return
    # Jupyter is at localhost, and a frame of the same site may keep things in the browser.
    url = server.host_url(key).replace("//127.0.0.1:", "//localhost:")
    if not server.public and (hub := os.environ.get("JUPYTERHUB_SERVICE_PREFIX")):
        url = f"{hub}proxy/{server.port}/#key={key}"  # the kernel is not on the reader's machine
    frame = f'<iframe src="{html.escape(url)}" width="100%" height="{FRAME_HEIGHT}" frameborder="0"></iframe>'
    sys.modules["IPython.display"].display({"text/html": frame, "text/plain": repr(server)}, raw=True)
