"""T7 and T8, and each feature through Python and the command line."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import onnxruntime
import psutil

import textgen
from benchmarks.plain import PlainModel, decode_in_onnx_runtime, decode_plainly, score_plainly
from benchmarks.report import best_time, in_turns, line, target, timed
from textgen.data.named import built_in_text
from textgen.inference.generation import advance
from textgen.models.hardware import cores


def news(model, characters):
    """News that the model has not seen: its own writing, which needs no corpus."""
    text = textgen.generate(model, length=20_000, seed=0, temperature=1)[0].text
    return (text * (characters // len(text) + 1))[:characters]


def t7(_):
    [model] = textgen.load("ag-news/lstm")
    with tempfile.TemporaryDirectory() as folder:
        textgen.export(model, file := Path(folder, "step.onnx"))
        (options := onnxruntime.SessionOptions()).intra_op_num_threads = cores()
        session, plain = onnxruntime.InferenceSession(file, options), PlainModel(model.network)
    ways = {
        "sampling": {},
        "top-k 40": {"top_k": 40},
        "top-p 0.9": {"top_p": 0.9},
        "greedy": {"temperature": 0},
    }
    slow, onnx, *ours = in_turns(
        lambda: decode_plainly(plain, 200),
        lambda: decode_in_onnx_runtime(session, 2000),
        *(partial(textgen.generate, model, length=2000, **settings) for settings in ways.values()),
    )
    line("T7", "baselines", f"plain {200 / slow:,.0f}, ONNX Runtime {2000 / onnx:,.0f} tokens/s")
    for way, seconds in zip(ways, ours, strict=True):
        ratios, goal = (onnx / seconds, 10 * slow / seconds), target(10, 5)
        measured = f"{ratios[0]:.2f} times ONNX Runtime, {ratios[1]:.1f} times plain"
        measured += f" ({2000 / seconds:,.0f} tokens/s)"
        line("T7", way, measured, f"1.5 and {goal}", ratios[0] >= 1.5 and ratios[1] >= goal)


def t8(_):
    [model] = textgen.load("ag-news/lstm")
    layers = PlainModel(model.network)
    short = textgen.generate(model, length=300, seed=1)[0].text
    ids = textgen.perplexity(model, short)[0].ids
    plain = len(ids) / best_time(lambda: score_plainly(layers, ids), 2)
    ours = len(ids) / best_time(lambda: textgen.perplexity(model, short), 10)
    line(
        "T8",
        "scoring 300 tokens",
        f"{ours / plain:.1f} times plain ({ours:,.0f} against {plain:,.0f} tokens/s)",
        25,
        ours >= 25 * plain,
    )
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "news.txt")).write_text(news(model, 10**6), encoding="utf-8")
        scores = []
        seconds = timed(lambda: scores.extend(textgen.perplexity(model, file=file)))
    plain = 200 / best_time(lambda: score_plainly(layers, scores[0].ids[:300], first=100), 2)
    ours = scores[0].tokens / seconds
    line(
        "T8",
        "scoring a 1 MB file",
        f"{ours / plain:.1f} times plain ({ours:,.0f} against {plain:,.0f} tokens/s)",
        60,
        ours >= 60 * plain,
    )


def command(*arguments):
    """Seconds and peak megabytes of one `textgen` command."""
    peak = 0

    def run():
        nonlocal peak
        process = psutil.Popen(
            [sys.executable, "-m", "textgen", *map(str, arguments)],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        while True:
            try:
                peak = max(peak, process.memory_info().rss)
                assert process.wait(0.01) == 0, arguments
                return
            except psutil.TimeoutExpired:
                pass

    return timed(run), peak / 1e6


def reading(_):
    with tempfile.TemporaryDirectory() as folder:
        text, file = built_in_text("python-source").encode(), Path(folder, "big.txt")
        for flags in ([], ["--tokens", "word", "--lines"]):
            figures = []
            for megabytes in (10, 100):
                file.write_bytes(text * round(megabytes * 10**6 / len(text)))
                figures.append((file.stat().st_size / 1e6, *command("corpus", file, *flags)))
            measured = "; ".join(
                f"{size:.0f} MB in {seconds:.1f} s, peak {peak:,.0f} MB" for size, seconds, peak in figures
            )
            line("read", " ".join(["textgen corpus", *flags]), measured, "1,500 MB", figures[1][2] < 1500)


def features(_):
    [model] = textgen.load("ag-news/lstm")
    long = news(model, 10_000)
    for work, call, arguments in [
        ("100 tokens", lambda: textgen.generate(model), ["generate"]),
        ("a 10,000-character prompt", lambda: textgen.generate(model, long), ["generate", "--prompt", long]),
        (
            "40 samples",
            lambda: advance([textgen.stream(model) for _ in range(40)]),
            ["generate", "--samples", 40],
        ),
        ("a beam of 5", lambda: textgen.beam(model, "Oil"), ["beam", "--prompt", "Oil"]),
        (
            "a beam of 50",
            lambda: textgen.beam(model, "Oil", width=50),
            ["beam", "--prompt", "Oil", "--width", 50],
        ),
        (
            "scoring a sentence",
            lambda: textgen.perplexity(model, long[:80]),
            ["perplexity", "--text", long[:80]],
        ),
        (
            "scoring its lines, each alone",
            lambda: textgen.perplexity(model, long, each=True),
            ["perplexity", "--text", long, "--each"],
        ),
    ]:
        seconds = command(arguments[0], model.name, *arguments[1:])[0]
        line("time", work, f"Python {1000 * best_time(call):.1f} ms, command line {seconds:.2f} s")
    importing = best_time(lambda: subprocess.run([sys.executable, "-c", "import torch"], check=True))
    line(
        "time",
        "for comparison",
        f"import torch {importing:.2f} s, textgen --help {command('--help')[0]:.2f} s",
    )
