"""Write everybody's texts together: all the streams of one model advance as one batch."""

import asyncio
import math
import threading
import time
from collections.abc import AsyncGenerator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from weakref import WeakKeyDictionary

from textgen.inference import generation
from textgen.inference.generation import Generation
from textgen.inference.step import Step, Steps
from textgen.models import hardware
from textgen.models.checkpoint import Model
from textgen.models.network import Network
from textgen.settings import Sampling

TURN_SECONDS = 0.01  # that one batch runs before streams may join, and other models have a turn
PAUSE_SECONDS = 0.04
# In seconds: how often a text is looked at, and how often it is shown. Both slow down in a crowd.
BETWEEN_LOOKS, BETWEEN_FRAMES = 0.005, 0.1


class Crowd:
    """`unanswered` counts the requests that have no first answer yet, such as prompts still to be read."""

    def __init__(self, unanswered: Callable[[], int] = lambda: 0) -> None:
        self._unanswered = unanswered
        self._steps: WeakKeyDictionary[Network, Steps] = WeakKeyDictionary()
        self._streams: dict[Step, list[Generation]] = {}  # a step is here while a thread has its turn booked
        self._errors: dict[Generation, Exception] = {}
        self._lock, self._preparing = threading.Lock(), threading.Lock()
        self._threads = ThreadPoolExecutor(hardware.cores(), "crowd", hardware.prepare_thread, (1,))

    @property
    def busy(self) -> int:
        """The streams that are being written."""
        with self._lock:
            return sum(map(len, self._streams.values()))

    def steps(self, model: Model) -> Steps:
        """A server never changes a model, so its steps are made and tried only once."""
        if (found := self._steps.get(model.network)) is None:
            with self._preparing:
                found = self._steps.get(model.network) or Steps(model.network, threads=1)
                found.for_sampling(Sampling())
                self._steps[model.network] = found
        return found

    def start(self, model: Model, prompt: str, settings: Sampling) -> Generation:
        """Read a prompt, on the caller's thread."""
        return generation.start(model, prompt, settings, self.steps(model))

    async def follow(self, texts: Sequence[Generation]) -> AsyncGenerator[None, None]:
        """Have the texts written. Yields as they grow, and last when they are all done."""
        with self._lock:
            for text in texts:
                if text.step not in self._streams:
                    self._threads.submit(self._turn, text.step, 1)
                self._streams.setdefault(text.step, []).append(text)
        try:
            shown = -math.inf
            while not all(text.done and len(text.pieces) == text.tokens for text in texts):
                await asyncio.sleep(BETWEEN_LOOKS * (slowing := 1 + self.busy / 40))
                if error := next((self._errors[text] for text in texts if text in self._errors), None):
                    raise error
                if time.monotonic() - shown > BETWEEN_FRAMES * slowing and all(text.pieces for text in texts):
                    yield
                    shown = time.monotonic()
            yield
        finally:
            with self._lock:
                for text in texts:
                    self._errors.pop(text, None)
                    if text in (others := self._streams.get(text.step, [])):
                        others.remove(text)

    def close(self) -> None:
        with self._lock:
            for texts in self._streams.values():
                texts.clear()
        self._threads.shutdown(wait=False)

    def _turn(self, step: Step, tokens: int) -> None:
        if self._unanswered():  # they go first, and the batch is then the fuller for it
            time.sleep(PAUSE_SECONDS)
        with self._lock:
            texts = list(self._streams[step])
        began, failure = time.perf_counter(), None
        try:
            generation.advance(texts, tokens)
        except Exception as error:  # such as a model whose numbers overflow
            failure = error
        tokens = max(1, min(2 * tokens, int(tokens * TURN_SECONDS / (time.perf_counter() - began + 1e-9))))
        with self._lock:
            failed = [text for text in self._streams[step] if failure and text in texts]
            self._errors |= {text: failure for text in failed if failure}
            self._streams[step] = [
                text for text in self._streams[step] if not text.done and text not in failed
            ]
            if self._streams[step]:
                self._threads.submit(self._turn, step, tokens)
            else:
                del self._streams[step]
