"""T7 and T8, and each feature through Python and the command line."""

import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

import textgen
from benchmarks.plain import decode_plainly, score_plainly
from benchmarks.report import best_time, line, timed
from textgen.data.named import built_in_text


def news(model, characters):
    """News that the model has not seen: its own writing, which needs no corpus."""
    text = textgen.generate(model, length=20_000, seed=0, temperature=1)[0].text
    return (text * (characters // len(text) + 1))[:characters]


def t7(_):
    [model] = textgen.load("ag-news/lstm")
    plain = ours = 0
    for _ in range(9):  # in turns, so that both meet the same machine
        plain = max(plain, 300 / timed(lambda: decode_plainly(model.network, 300)))
        ours = max(ours, 3000 / timed(lambda: textgen.generate(model, length=3000)))
    line(
        "T7",
        "decoding",
        f"{ours / plain:.1f} times plain ({ours:,.0f} against {plain:,.0f} tokens/s)",
        12,
        ours >= 12 * plain,
    )


def t8(_):
    [model] = textgen.load("ag-news/lstm")
    short = textgen.generate(model, length=300, seed=1)[0].text
    ids = textgen.perplexity(model, short)[0].ids
    plain = len(ids) / best_time(lambda: score_plainly(model.network, ids), 2)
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
    plain = 200 / best_time(lambda: score_plainly(model.network, scores[0].ids[:300], first=100), 2)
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
    ]:
        seconds = command(arguments[0], model.name, *arguments[1:])[0]
        line("time", work, f"Python {1000 * best_time(call):.1f} ms, command line {seconds:.2f} s")
    importing = best_time(lambda: subprocess.run([sys.executable, "-c", "import torch"], check=True))
    line(
        "time",
        "for comparison",
        f"import torch {importing:.2f} s, textgen --help {command('--help')[0]:.2f} s",
    )
