"""Beam search: look for the likeliest continuations instead of drawing one."""

from dataclasses import dataclass

import numpy as np
import torch

from textgen.data.vocabulary import EOS
from textgen.inference.decoder import decoder_for
from textgen.inference.prompt import feed
from textgen.models.checkpoint import Model
from textgen.settings import Search


@dataclass(frozen=True)
class Beam:
    text: str  # ends in <eos> if finished
    ids: list[int]
    log_probability: float  # of every token in `ids`, under the full softmax
    finished: bool  # if not, it was cut at the length limit


def search(model: Model, typed: str, settings: Search) -> list[Beam]:
    """The best beams, best first. A finished beam keeps its place, so the search narrows."""
    stepper = decoder_for(model).exact
    prompt = feed(model, stepper, typed)
    features, state = prompt.features, prompt.state
    paths, scores = np.zeros((1, 0), int), np.zeros(1)  # [beams, tokens so far], [beams]
    found: list[tuple[list[int], float]] = []
    for _ in range(settings.length):
        room = settings.width - len(found)
        log_probabilities = torch.from_numpy(stepper.logits(features)).log_softmax(-1)[:, EOS:]
        best = log_probabilities.topk(min(room, log_probabilities.shape[1]))  # of each beam
        totals = (scores[:, None] + best.values.numpy()).ravel()
        kept = np.argsort(-totals, kind="stable")[:room]
        parents, tokens = kept // best.values.shape[1], best.indices.numpy().ravel()[kept] + EOS
        paths, scores = np.column_stack([paths[parents], tokens]), totals[kept]
        ended = tokens == EOS
        found += zip(paths[ended].tolist(), scores[ended].tolist(), strict=True)
        paths, scores, state = paths[~ended], scores[~ended], state.take(parents[~ended], axis=2)
        if not len(paths):
            break
        features = stepper.step(paths[:, -1].tolist(), state)
    found += zip(paths.tolist(), scores.tolist(), strict=True)
    found.sort(key=lambda beam: -beam[1] / (len(beam[0]) if settings.normalise else 1))

    def spell(ids: list[int]) -> str:
        pieces = list(model.tokenizer.spaced(map(model.vocabulary.spell, ids), after=prompt.tokens))
        if ids[-1] == EOS:
            pieces[-1] = "<eos>" if model.tokenizer.kind == "char" else " <eos>"
        return "".join(pieces) if model.tokenizer.kind == "char" else "".join(pieces).lstrip(" ")

    return [Beam(spell(ids), ids, score, ids[-1] == EOS) for ids, score in found]


def result_lines(index: int, prompt: str, beams: list[Beam]) -> str:
    """One prompt's part of a result file. Tabs and line breaks in the text are escaped."""
    escapes = {ord("\t"): "\\t", ord("\n"): "\\n"}
    rows = [(str(index), prompt), *((f"{beam.log_probability:.4f}", beam.text) for beam in beams)]
    return "".join(f"{first}\t{text.translate(escapes)}\n" for first, text in rows)
