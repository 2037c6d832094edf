"""`textgen generate`, `beam`, `perplexity` and `models`."""

import sys
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

from textgen import api
from textgen.cli.output import harmless, note, print_json, print_table
from textgen.data.files import read_lines
from textgen.inference.beam import result_lines
from textgen.inference.scoring import comparable
from textgen.messages import TextgenError
from textgen.models.catalog import load, shipped_sets
from textgen.models.network import count_parameters
from textgen.settings import Sampling, Search
from textgen.storage import write_atomically


def generate(
    model: list[str], prompt: str, samples: int, interactive: bool, json: bool, **options: Any
) -> None:
    settings = asdict(Sampling.pick(options))
    if samples < 1:
        raise TextgenError("--samples must be 1 or more.")
    models, rows = [each for name in model for each in load(name)], []
    for typed in _prompts() if interactive else [prompt]:
        for each in models:
            for sample in range(samples):
                seed = settings["seed"] if settings["seed"] < 0 else (settings["seed"] + sample) % 2**63
                text = api.stream(each, typed, **{**settings, "seed": seed})
                if text.unknown and not sample:
                    note(f"Unknown to {each.name}: {' '.join(map(repr, text.unknown))}")
                if json:
                    text.advance()
                    rows.append(
                        {key: getattr(text, key) for key in ("model", "text", "tokens", "seconds", "unknown")}
                    )
                    continue
                print(f"[{each.name}]\n" * (len(models) * samples > 1) + typed, end="")
                while piece := text.advance(64):
                    print(harmless(piece), end="", flush=True)
                print("\n" * (len(models) * samples > 1))
    if json:
        print_json(rows)


def _prompts() -> Iterator[str]:
    note("Type a prompt and press Enter. End with Ctrl-D (Ctrl-Z on Windows).")
    while True:
        print("> ", end="", file=sys.stderr, flush=True)
        if not (line := sys.stdin.readline()):
            return
        yield line.rstrip("\n")


def beam(
    model: str, prompt: str, prompts: str | None, out: str | None, encoding: str | None, **options: Any
) -> None:
    settings, chosen = asdict(Search.pick(options)), api.one_model(model)
    typed = read_lines(Path(prompts), encoding or "") if prompts else [prompt]
    result = "".join(
        result_lines(i, each, api.beam(chosen, each, **settings)) for i, each in enumerate(typed)
    )
    if out:
        write_atomically(Path(out), result.encode())
    else:
        print(harmless(result), end="")


def perplexity(model: list[str], json: bool, column: str | None, encoding: str | None, **source: Any) -> None:
    models = [each for name in model for each in load(name)]
    scores = api.perplexity(models, column=column or "", encoding=encoding or "", **source)
    (print_json if json else print_table)([score.figures() for score in scores])
    for unknown in dict.fromkeys(tuple(dict.fromkeys(score.unknown_tokens)) for score in scores):
        if unknown:
            note(f"Unknown tokens: {' '.join(map(repr, unknown[:20]))}{' ...' * (len(unknown) > 20)}")
    if not comparable(models):
        note("These models have different vocabularies: compare bits_per_char, not perplexity.")


def models(json: bool) -> None:
    rows = []
    for model in (each for name in shipped_sets() for each in load(name)):
        recurrent, total = count_parameters(model.cell, len(model.vocabulary), model.network.shape)
        results = model.record["results"]
        rows.append(
            {"model": model.name, "tokens": model.tokenizer.kind, "vocabulary": len(model.vocabulary)}
            | {"recurrent": recurrent, "parameters": total}
            | {name: results[name] for name in ("valid_perplexity", "test_perplexity")}
        )
    (print_json if json else print_table)(rows)
