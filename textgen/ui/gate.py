"""Stands in front of Gradio: closes the routes that the page does not need, and serves its own."""

import contextlib
import json
import re
from pathlib import Path
from typing import Any

import plotly
from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from textgen.messages import TextgenError
from textgen.service import limits
from textgen.service.studio import Studio

# Among those left out are routes that fetch a URL, serve uploads, or show a session's inputs.
_OPEN = re.compile(
    r"/gradio_api/(queue/(join|data|status)|call/[\w/-]+|upload|upload_progress|cancel|reset/?|info/?"
    r"|openapi\.json|heartbeat/\w+|startup-events|app_id/?)"
)
_MOST_JSON = 6 * limits.TEXT_CHARACTERS + 1_000_000  # an escaped character takes six bytes
_MOST_UNCLAIMED = 10**9  # bytes of uploads that no event has taken


class Gate:
    def __init__(self, app: ASGIApp, uploads: Path) -> None:
        self.app, self.uploads = app, uploads

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or not scope["path"].startswith("/gradio_api"):
            await self.app(scope, receive, send)
            return
        request = Request(scope, receive)
        refusal = self._refusal(request)
        if refusal is None and request.method == "POST" and not scope["path"].endswith("/upload"):
            body = await request.body()
            refusal, receive = self._check_body(body), _replay(body, receive)
        if refusal is None:
            await self.app(scope, receive, send)
        else:
            status, reason = refusal
            await JSONResponse({"detail": reason, "error": reason}, status)(scope, receive, send)

    def _refusal(self, request: Request) -> tuple[int, str] | None:
        path, size = request.scope["path"], request.headers.get("content-length", "0")
        if not _OPEN.fullmatch(path):
            return 404, "Not found."
        if "transfer-encoding" in request.headers or not size.isdigit():
            return 411, "The request must state its length."
        if not path.endswith("/upload"):
            too_long = f"The text is over {limits.TEXT_CHARACTERS:,} characters. Upload it as a file."
            return (413, too_long) if int(size) > _MOST_JSON else None
        if int(size) > limits.UPLOAD_MB * 10**6 + 100_000:
            return 413, f"The upload is over {limits.UPLOAD_MB} MB. Use less, or use the command line."
        with contextlib.suppress(OSError):  # a file may be taken while we look
            if sum(file.stat().st_size for file in self.uploads.rglob("*")) > _MOST_UNCLAIMED:
                return 503, "Too many uploads are in progress. Try again in a few minutes."
        return None

    def _check_body(self, body: bytes) -> tuple[int, str] | None:
        """Gradio would fetch or copy whatever a file-shaped value names, even one sent to a text box."""

        def only_uploads(pairs: list[tuple[str, Any]]) -> None:
            for key, value in pairs:
                if key == "path" and not (
                    Path(value).is_absolute() and Path(value).resolve().is_relative_to(self.uploads)
                ):
                    raise ValueError(key)

        try:
            json.loads(body or b"{}", object_pairs_hook=only_uploads)
        except (ValueError, TypeError, OSError, RecursionError):
            return 400, "The request must be JSON, and may name no file but an upload."
        return None


def _replay(body: bytes, receive: Receive) -> Receive:
    pending: list[Message] = [{"type": "http.request", "body": body}]

    async def again() -> Message:
        return pending.pop() if pending else await receive()

    return again


def routes(studio: Studio) -> list[Route]:
    def download(request: Request) -> Response:
        item = studio.shelf.by_link(request.path_params["link"])
        name = request.path_params["name"]
        with contextlib.suppress(TextgenError):
            if item and name in studio.library.downloads(item):
                return Response(studio.library.download(item, name), media_type="application/octet-stream")
        return JSONResponse({"detail": "Not found."}, 404)

    def plotly_js(_: Request) -> Response:
        return FileResponse(
            Path(plotly.__file__).parent / "package_data" / "plotly.min.js",
            headers={"Cache-Control": "max-age=86400"},
        )

    return [Route("/download/{link}/{name:path}", download), Route("/plotly.min.js", plotly_js)]
