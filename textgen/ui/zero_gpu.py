"""On a ZeroGPU Space, score long texts on the GPU that Hugging Face lends for a moment.

The GPU exists only inside a `spaces.GPU` function, in another process, and is charged to the visitor
who asked. A race outlives its request, so races stay on the CPU.
"""

import contextvars
import logging
import os
import pickle
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait

from starlette.requests import Request

from textgen.inference import scoring
from textgen.inference.scoring import Score
from textgen.models.checkpoint import Model
from textgen.service.studio import Scorer, score_here
from textgen.service.workers import Tick, quick_tokens

GPU_SECONDS = 30  # asked for each text
WORTH_A_GPU = 30  # times the largest quick request: less is done before a GPU would have started


def scorer() -> Scorer:
    """A Space with no GPU function is stopped, so call this before the page starts."""
    if os.environ.get("SPACES_ZERO_GPU", "").lower() not in ("1", "t", "true"):
        return score_here
    import spaces

    # `spaces` reads `request.request`, but for the page's calls Gradio hands it the inner request itself.
    Request.request = property(lambda request: request)  # type: ignore[attr-defined]
    return gpu_first(spaces.GPU(score_on_gpu, duration=GPU_SECONDS))


def score_on_gpu(pickled: bytes, texts: Sequence[str]) -> list[Score]:
    """The models come as bytes: torch would move the server's own weights into shared memory."""
    models: list[Model] = pickle.loads(pickled)
    for model in models:
        model.network.to("cuda")
    return [scoring.score(model, text) for model, text in zip(models, texts, strict=True)]


def gpu_first(on_gpu: Callable[[bytes, Sequence[str]], list[Score]]) -> Scorer:
    def score(models: Sequence[Model], texts: Sequence[str], tick: Tick) -> list[Score]:
        if max(map(len, texts)) < WORTH_A_GPU * quick_tokens(models):
            return score_here(models, texts, tick)
        asking = ThreadPoolExecutor(1, "gpu")
        answer = asking.submit(contextvars.copy_context().run, lambda: on_gpu(pickle.dumps(models), texts))
        asking.shutdown(wait=False)
        while not wait([answer], 0.05).done:
            tick(0)  # others have their turns while this waits, and it can be stopped
        if refusal := answer.exception():
            logging.getLogger("textgen").warning("No GPU (%s), so the CPU scores the text", refusal)
            return score_here(models, texts, tick)
        return answer.result()

    return score
