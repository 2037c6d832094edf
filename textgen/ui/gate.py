"""Stands in front of Gradio: takes off any path prefix, and closes the routes that the page does not need."""

import contextlib
import json
import re
from pathlib import Path
from typing import Any

from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from textgen.service import limits

# Among those left out are routes that fetch a URL, serve uploads, or show a session's inputs.
_OPEN = re.compile(
    r"/gradio_api/(queue/(join|data|status)|call/[\w/-]+|upload|upload_progress|cancel|reset/?|info/?"
    r"|openapi\.json|heartbeat/\w+|startup-events|app_id/?|component_server/?)"
)
_MOST_JSON = 6 * limits.TEXT_CHARACTERS + 1_000_000  # an escaped character takes six bytes
_MOST_UNCLAIMED = 10**9  # bytes of uploads that no event has taken


class Gate:
    """`prefix` is the path at which a proxy shows the page, if the proxy leaves it in its requests."""

    def __init__(self, app: ASGIApp, uploads: Path, prefix: str = "") -> None:
        self.app, self.uploads, self.prefix = app, uploads, prefix

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self.app(scope, receive, send)
        elif scope["type"] != "http":
            await send({"type": "websocket.close"})
        elif self.prefix and scope["path"] == self.prefix:  # the page's addresses are relative to a folder
            query = scope["query_string"].decode("latin-1")
            folder = f"./{self.prefix.rpartition('/')[2]}/{'?' * bool(query)}{query}"
            await RedirectResponse(folder)(scope, receive, send)
        else:
            await self._guard(self._unprefixed(scope), receive, send)

    def _unprefixed(self, scope: Scope) -> Scope:
        """From here on there is no prefix, so the path that is checked is the path that is routed."""
        path, headers = scope["path"], scope["headers"]
        if path.startswith(self.prefix + "/"):
            path = path.removeprefix(self.prefix)
        if path == "/":  # only the browser knows the page's address, so Gradio is told "here"
            headers = [(k, v) for k, v in headers if k not in (b"x-forwarded-host", b"x-gradio-server")]
            headers.append((b"x-gradio-server", b"."))
        return {**scope, "path": path, "root_path": "", "headers": headers}

    async def _guard(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not scope["path"].startswith("/gradio_api"):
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
