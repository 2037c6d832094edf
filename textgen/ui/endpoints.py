"""What is served beside the page: the two HTTP endpoints of docs/http.md, downloads and plotly."""

import contextlib
import functools
import gzip
import secrets
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from typing import Any

import gradio as gr
import plotly
from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, RedirectResponse, Response, StreamingResponse
from starlette.routing import Route

from textgen.messages import TextgenError
from textgen.service.results import Scored
from textgen.service.studio import Studio
from textgen.settings import Sampling

_PLOTLY = Path(plotly.__file__).parent / "package_data" / "plotly.min.js"


@functools.cache
def _packed_plotly() -> bytes:
    """Gradio would compress its megabytes anew for each visitor, while all the others wait."""
    return gzip.compress(_PLOTLY.read_bytes(), 4)


def _stranger() -> str:
    """An owner of nothing, who sees the shipped and the published models."""
    return secrets.token_hex(8)


@contextlib.contextmanager
def _as_app_error() -> Iterator[None]:
    try:
        yield
    except TextgenError as error:
        raise gr.Error(str(error), print_exception=False) from None


def add_endpoints(studio: Studio) -> None:
    """Call this inside a `gr.Blocks`."""

    async def generate(
        models: str = "ag-news", prompt: str = "", temperature: float = Sampling.temperature,
        length: int = Sampling.length, seed: int = Sampling.seed,
    ) -> AsyncIterator[dict[str, str]]:  # fmt: skip
        """Continue a prompt with a model set, or one of its cells. Streams {cell: text}."""
        with _as_app_error():
            settings = Sampling.pick({"temperature": temperature, "length": length, "seed": seed})
            async for texts in studio.generate(_stranger(), [(str(models), settings)], str(prompt or "")):
                yield {each.model.cell: each.generation.text for each in texts}

    async def perplexity(models: str = "ag-news", text: str = "") -> list[dict[str, Any]]:
        """Score a text with a model set, or one of its cells."""
        with _as_app_error():
            async for result in studio.score(_stranger(), str(models), str(text or ""), keep=False):
                if isinstance(result, Scored):
                    figures = [dict(score.figures()) for score in result.scores]
        return figures

    gr.api(generate, api_name="generate")
    gr.api(perplexity, api_name="perplexity")


def routes(studio: Studio) -> list[Route]:
    def download(request: Request) -> Response:
        name = request.path_params["name"]
        with contextlib.suppress(TextgenError):
            if pieces := studio.download(request.path_params["link"], name):
                headers = {"Content-Disposition": "attachment", "X-Content-Type-Options": "nosniff"}
                kind = "text/csv" if name.endswith(".csv") else "application/octet-stream"
                return StreamingResponse(pieces, media_type=kind, headers=headers)
        return JSONResponse({"detail": "Not found."}, 404)

    async def plotly_js(request: Request) -> Response:
        headers = {"Cache-Control": "max-age=86400", "Vary": "Accept-Encoding"}
        if "gzip" not in request.headers.get("accept-encoding", ""):
            return FileResponse(_PLOTLY, headers=headers)
        headers["Content-Encoding"] = "gzip"
        return Response(_packed_plotly(), media_type="text/javascript", headers=headers)

    def chinese(request: Request) -> Response:
        here = "../" if request.scope["path"].endswith("/") else "./"
        return RedirectResponse(f"{here}?{request.url.include_query_params(language='zh').query}")

    return [
        Route("/download/{link}/{name:path}", download),
        Route("/plotly.min.js", plotly_js),
        Route("/zh", chinese),
        Route("/zh/", chinese),
    ]
