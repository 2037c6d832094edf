"""`textgen app`."""

import os

from textgen.cli import no_collection


def app(host: str | None = None, port: int | None = None, no_browser: bool = False) -> None:
    os.environ["GRADIO_ANALYTICS_ENABLED"] = "False"
    with no_collection():
        from textgen.ui.server import serve

    serve(host, port, open_browser=not no_browser)
