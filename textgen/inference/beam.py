"""Beam search: look for the likeliest continuations instead of drawing one."""

from dataclasses import dataclass

import numpy as np

from textgen.data.vocabulary import EOS
from textgen.inference.generation import printed
from textgen.inference.prompt import feed
from textgen.inference.step import Steps, overflowed
from textgen.models.checkpoint import Model
from textgen.settings import Search


@dataclass(frozen=True)
class Beam:
    text: str  # ends in <eos> if finished
    ids: list[int]
    log_probability: float  # of every token in `ids`, under the full softmax
    finished: bool  # if not, it was cut at the length limit


def search(model: Model, typed: str, settings: Search, steps: Steps | None = None) -> list[Beam]:
    """The best beams, best first. A finished beam keeps its place, so the search narrows."""
    steps = steps or Steps(model.network, settings.plain)
    prompt = feed(model, steps, typed)
    logits, state = steps.exact([prompt.last], prompt.state)
    logits = prompt.restrict(logits)
    paths, scores = np.zeros((1, 0), int), np.zeros(1)  # [beams, tokens so far], [beams]
    found: list[tuple[list[int], float]] = []
    for _ in range(settings.length):
        room = settings.width - len(found)
        logits -= logits.max(-1, keepdims=True)
        bases = scores - np.log(np.exp(logits).sum(-1))  # a path's score is its beam's base plus its logit
        logits[:, :EOS] = -np.inf
        # The best beam's own best tokens could fill the room, so nothing below them can be kept.
        best, count = bases.argmax(), min(room, logits.shape[1])
        floor = bases[best] + np.partition(logits[best], -count)[-count] if count == room else -np.inf
        parents, tokens = np.divmod(
            np.flatnonzero(logits >= (floor - bases - 1e-3).astype(np.float32)[:, None]), logits.shape[1]
        )
        totals = bases[parents] + logits[parents, tokens]
        kept = np.argsort(-totals, kind="stable")[: min(room, np.isfinite(totals).sum())]
        if not len(kept):
            raise overflowed()
        parents, tokens = parents[kept], tokens[kept]
        paths, scores = np.column_stack([paths[parents], tokens]), totals[kept]
        ended = tokens == EOS
        found += zip(paths[ended].tolist(), scores[ended].tolist(), strict=True)
        paths, scores = paths[~ended], scores[~ended]
        if not len(paths):
            break
        logits, state = steps.exact(paths[:, -1].tolist(), [part[parents[~ended]] for part in state])
    found += zip(paths.tolist(), scores.tolist(), strict=True)
    found.sort(key=lambda beam: -beam[1] / (len(beam[0]) if settings.normalise else 1))

    def spell(ids: list[int]) -> str:
        pieces = list(printed(model, prompt, typed, map(model.vocabulary.spell, ids)))
        in_words = model.tokenizer.kind in ("word", "whitespace")
        if ids[-1] == EOS:
            pieces[-1] = " <eos>" if in_words else "<eos>"
        return "".join(pieces).lstrip(" ") if in_words else "".join(pieces)

    return [Beam(spell(ids), ids, score, ids[-1] == EOS) for ids, score in found]


def result_lines(index: int, prompt: str, beams: list[Beam]) -> str:
    """One prompt's part of a result file. Tabs and line breaks in the text are escaped."""
    escapes = {ord("\t"): "\\t", ord("\n"): "\\n"}
    rows = [(str(index), prompt), *((f"{beam.log_probability:.4f}", beam.text) for beam in beams)]
    return "".join(f"{first}\t{text.translate(escapes)}\n" for first, text in rows)
