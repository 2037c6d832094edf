"""A continuation: where it starts, what it may draw, how it prints, and when it ends."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from textgen.data.files import read_text
from textgen.data.tokenizer import END
from textgen.data.vocabulary import EOS
from textgen.inference import sampling
from textgen.inference.prompt import Prompt, feed, only, starting_with
from textgen.inference.step import Array, Step, Steps
from textgen.inference.texts import SENTENCE_ENDS, VERSE_MARKS
from textgen.messages import TextgenError
from textgen.models.checkpoint import Model
from textgen.settings import Sampling

# Tokens past the length asked for: to wait for a document's end, and then for a line's or a sentence's.
DOCUMENT_PATIENCE, PATIENCE = 120, 240
LONGEST_ACROSTIC = 40
BATCH = 64  # texts


class Generation:
    """Iterating yields the text a token at a time, and fills in the fields."""

    def __init__(self, model: Model, typed: str, settings: Sampling, steps: Steps) -> None:
        began = time.perf_counter()
        self.model, self.settings, self.step = model.name, settings, steps.for_sampling(settings)
        self.random = np.random.default_rng(None if settings.seed < 0 else settings.seed)
        self._initials = _initials(model, settings.acrostic)  # the tokens that each line may begin with
        self._prompt = prompt = feed(model, steps, typed)
        self.unknown, self.last, self.state = prompt.unknown, prompt.last, prompt.state
        self.ids: list[int] = []
        self.pieces: list[str] = []  # each token as it prints
        self._tokens: list[str] = []
        self._model, self._printed = model, printed(model, prompt, typed, iter(self._tokens))
        self._length = settings.length
        self.done = not (settings.length or settings.until_end or self._initials)
        self.seconds = time.perf_counter() - began

    @property
    def text(self) -> str:
        return "".join(self.pieces)

    @property
    def tokens(self) -> int:
        return len(self.ids)

    @property
    def documents(self) -> list[str]:
        """The text, cut at its end markers. The first continues the prompt, and may be empty."""
        marked = (END if i == EOS else piece for i, piece in zip(self.ids, self.pieces, strict=False))
        return "".join(marked).removesuffix(END).split(END)

    def __repr__(self) -> str:
        return f"Generation(model={self.model!r}, text={self.text!r})"

    def __iter__(self) -> Iterator[str]:
        while not self.done:
            if piece := self.advance(1):
                yield piece

    def advance(self, tokens: int | None = None) -> str:
        """Draw up to so many more tokens (all, by default), and return their text."""
        before = self.tokens
        advance([self], tokens)
        return "".join(self.pieces[before:])

    def restrict(self, logits: Array) -> Array:
        if not self.ids and self._prompt.begun:
            return self._prompt.restrict(logits)
        if not self._initials:
            return logits
        latest = (self._tokens or self._prompt.tokens or [END])[-1]
        if not (latest.endswith((END, "\n")) or latest in VERSE_MARKS):
            return logits
        best = EOS + int(logits[EOS:].argmax())
        if latest in VERSE_MARKS and self._model.vocabulary.spell(best) in (END, "\n"):
            return only(logits, np.array([best]))  # the poem is whole, so the next line opens another
        self._length = self.tokens  # patience counts from the latest line's start
        return only(logits, self._initials.pop(0))

    def append(self, token: int) -> None:
        self.last = token
        self._tokens.append(self._model.vocabulary.spell(token))
        self.ids.append(token)
        self.done = self._has_ended()
        closes = self.done and token == EOS and (self.settings.until_end or self.settings.acrostic)
        self.pieces.append("" if closes else next(self._printed))

    def _has_ended(self) -> bool:
        settings, over = self.settings, len(self.ids) - self._length
        if not (settings.finish or settings.until_end or settings.acrostic):
            return over >= 0
        if self._initials:
            return over >= max(PATIENCE, settings.length)
        if self.last == EOS:
            return over >= 0 or settings.until_end
        if over < (DOCUMENT_PATIENCE if self._model.tokenizer.documents else 0):
            return False
        token = self._tokens[-1]
        return over >= PATIENCE or token.endswith("\n") or token in SENTENCE_ENDS


def printed(model: Model, prompt: Prompt, typed: str, tokens: Iterator[str]) -> Iterator[str]:
    """Each token's text, without whatever the prompt already shows of the first."""
    pieces = model.tokenizer.spaced(tokens, after=prompt.tokens)
    for first in pieces:
        space_is_typed = model.tokenizer.kind in ("word", "whitespace") and typed[-1:].isspace()
        yield first.lstrip(" ") if space_is_typed else first.removeprefix(prompt.begun)
        yield from pieces


def _initials(model: Model, acrostic: str) -> list[NDArray[np.intp]]:
    characters = [c for c in read_text(acrostic, lines=False).text if not (c.isspace() or c in VERSE_MARKS)]
    if acrostic and not 0 < len(characters) <= LONGEST_ACROSTIC:
        raise TextgenError("An acrostic takes 1 to {limit} characters.", limit=LONGEST_ACROSTIC)
    if characters and not writes_lines(model):
        raise TextgenError("This model does not write line by line, so it cannot write an acrostic.")
    found = {}
    for c in characters:  # a capital will do for a small letter, and the other way round
        forms = (starting_with(model, form) for form in dict.fromkeys((c, c.upper(), c.lower())))
        found[c] = next((tokens for tokens in forms if len(tokens)), np.array([], np.intp))
    if unknown := [c for c, tokens in found.items() if not len(tokens)]:
        raise TextgenError(
            "The model has never seen {characters}, so it cannot begin a line with that. Choose another.",
            characters=" ".join(unknown),
        )
    return [found[c] for c in characters]


def writes_lines(model: Model) -> bool:
    return model.tokenizer.documents or "\n" in model.vocabulary.tokens


def start(model: Model, typed: str, settings: Sampling, steps: Steps | None = None) -> Generation:
    """Read the prompt. Tokens are drawn as the result is advanced or iterated."""
    return Generation(model, typed, settings, steps or Steps(model.network, settings.plain))


def advance(generations: Sequence[Generation], tokens: int | None = None) -> None:
    """Add up to so many tokens to each (all, by default). Those that share a step go as one batch."""
    by_step: dict[Step, list[Generation]] = defaultdict(list)
    for generation in generations:
        by_step[generation.step].append(generation)
    for step, all_texts in by_step.items():
        size = BATCH if step.batches else 1
        for first in range(0, len(all_texts), size):
            texts, left = all_texts[first : first + size], 2**62 if tokens is None else tokens
            while left and (texts := [text for text in texts if not text.done]):
                began, before = time.perf_counter(), texts[0].tokens
                sampling.generate(step, texts, left)
                left -= texts[0].tokens - before
                for text in texts:
                    text.seconds += (time.perf_counter() - began) / len(texts)


def next_tokens(
    model: Model, typed: str, settings: Sampling, count: int = 8, steps: Steps | None = None
) -> list[tuple[str, str, float]]:
    """The likeliest draws: each token, its text when added to the prompt, and its chance."""
    steps = steps or Steps(model.network, settings.plain)
    prompt = feed(model, steps, typed)
    logits = prompt.restrict(steps.exact([prompt.last], prompt.state)[0][0])
    probs = sampling.logits_to_probs(logits, settings.temperature, settings.top_k, settings.top_p)
    found = []
    for i in np.argsort(-probs, kind="stable")[: min(count, np.count_nonzero(probs))].tolist():
        token = model.vocabulary.spell(i)
        found.append((token, next(printed(model, prompt, typed, iter([token]))), float(probs[i])))
    return found
