"""`textgen generate`, `beam`, `perplexity`, `export` and `models`."""

import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from textgen import api
from textgen.cli.output import note, print_json, print_table
from textgen.data.files import read_lines
from textgen.inference import generation, scoring
from textgen.inference.beam import result_lines, search
from textgen.inference.step import Steps
from textgen.messages import TextgenError, harmless
from textgen.models.catalog import shipped_sets
from textgen.models.checkpoint import Model
from textgen.models.own import Cells
from textgen.settings import Sampling, Scoring, Search
from textgen.storage import write_atomically

TOKENS_PER_PRINT = 64


def generate(
    model: list[str], prompt: str, samples: int, interactive: bool, json: bool, own: Cells, **options: Any
) -> None:
    settings = Sampling.pick(options)
    if samples < 1:
        raise TextgenError("--samples must be 1 or more.")
    models, rows = api.models_of(model, own), []
    several = len(models) * samples > 1
    for typed in _prompts() if interactive else [prompt]:
        for each in models:
            for text in _samples(each, typed, settings, samples):
                if json:
                    text.advance()
                    rows.append(
                        {key: getattr(text, key) for key in ("model", "text", "tokens", "seconds", "unknown")}
                    )
                    continue
                print(harmless(f"[{each.name}]\n" * several + typed + text.text), end="")
                while not text.done:
                    print(harmless(text.advance(TOKENS_PER_PRINT)), end="", flush=True)
                print("\n" * several)
    if json:
        print_json(rows)


def _samples(model: Model, typed: str, settings: Sampling, count: int) -> Iterator[generation.Generation]:
    """Several are written together, a batch at a time. A lone one is left to be printed as it grows."""
    steps = Steps(model.network, settings.plain)
    for first in range(0, count, generation.BATCH):
        numbers = range(first, min(count, first + generation.BATCH))
        seeds = [-1 if settings.seed < 0 else (settings.seed + number) % 2**63 for number in numbers]
        texts = [generation.start(model, typed, replace(settings, seed=seed), steps) for seed in seeds]
        if texts[0].unknown and not first:
            note(f"Unknown to {model.name}: {' '.join(map(repr, texts[0].unknown))}")
        if count > 1:
            generation.advance(texts)
        yield from texts


def _prompts() -> Iterator[str]:
    note("Type a prompt and press Enter. End with Ctrl-D (Ctrl-Z on Windows).")
    while True:
        print("> ", end="", file=sys.stderr, flush=True)
        if not (line := sys.stdin.readline()):
            return
        yield line.rstrip("\n")


def beam(
    model: str,
    prompt: str,
    prompts: str | None,
    out: str | None,
    encoding: str | None,
    own: Cells,
    **options: Any,
) -> None:
    settings, chosen = Search.pick(options), api.one_model(model, own)
    typed = read_lines(Path(prompts), encoding or "") if prompts else [prompt]
    steps = Steps(chosen.network, settings.plain)
    result = "".join(
        result_lines(i, each, search(chosen, each, settings, steps)) for i, each in enumerate(typed)
    )
    if out:
        write_atomically(Path(out), result.encode())
    else:
        print(harmless(result), end="")


def perplexity(
    model: list[str], json: bool, text: str | None, file: str | None, own: Cells, **options: Any
) -> None:
    models, how = api.models_of(model, own), Scoring.pick(options)
    rows: list[dict[str, object]]
    if how.each:
        lines, notes = scoring.rows_for(text or "", file, how.column, how.encoding)
        scores = [score for each in models for score in scoring.score_each(each, lines, plain=how.plain)]
        shown = lines if json else [" ".join(line.split())[:60] for line in lines]
        rows = [
            {**score.figures(), "row": i % len(lines) + 1, "text": shown[i % len(lines)]}
            for i, score in enumerate(scores)
        ]
    else:
        texts, notes = scoring.texts_for(models, text or "", file, how.column, how.encoding)
        scores = [
            scoring.score(each, own_text, plain=how.plain)
            for each, own_text in zip(models, texts, strict=True)
        ]
        rows = [dict(score.figures()) for score in scores]
    (print_json if json else print_table)(rows)
    for message in notes:
        note(message)
    if unknown := list(dict.fromkeys(token for score in scores for token in score.unknown_tokens)):
        note(f"Unknown tokens: {' '.join(map(repr, unknown[:20]))}{' ...' * (len(unknown) > 20)}")
        note("They flatter the perplexity. To compare texts, use bits_per_char.")
    if not scoring.comparable(models):
        note("These models have different vocabularies: compare bits_per_char, not perplexity.")


def export(model: str, onnx: str, own: Cells) -> None:
    api.export(api.one_model(model, own), onnx)
    note(f"Wrote {onnx}")


def models(json: bool) -> None:
    rows = []
    for model in api.models_of(list(shipped_sets())):
        sizes, results = model.network.sizes, model.record["results"]
        rows.append(
            {"model": model.name, "tokens": model.tokenizer.kind, "vocabulary": len(model.vocabulary)}
            | {"recurrent": sizes.recurrent, "parameters": sizes.total}
            | {name: results[name] for name in ("valid_perplexity", "test_perplexity")}
        )
    (print_json if json else print_table)(rows)
