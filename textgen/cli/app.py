"""`textgen app`: start the page, and wait for Ctrl-C."""

import os
import signal
import threading
import webbrowser
from collections.abc import Sequence

from textgen.cli import no_collection

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def app(
    host: str | None = None,
    port: int | None = None,
    no_browser: bool = False,
    share: bool = False,
    cells: Sequence[type] = (),
) -> None:
    with no_collection():
        from textgen.ui.server import Server

    stop = threading.Event()
    with Server(host, port, share, cells) as server:
        before = {number: signal.signal(number, lambda *_: stop.set()) for number in _SIGNALS}
        if "SPACE_ID" not in os.environ:  # a Space's log may be read by others
            key = server.studio.identities.host_key
            print(server.links(key), flush=True)
            if not no_browser:
                threading.Thread(target=webbrowser.open, args=(server.host_url(key),), daemon=True).start()
        while not stop.wait(0.2):  # on Windows an endless wait would not see Ctrl-C
            pass
        for number, handler in before.items():  # a second Ctrl-C does not wait for the run to be saved
            signal.signal(number, handler)
