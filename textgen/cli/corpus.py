"""`textgen corpus` and `textgen download`."""

from typing import Any

from textgen.cli.output import DownloadBar, harmless, note, print_json, print_table
from textgen.data.corpus import load_corpus
from textgen.data.download import fetch
from textgen.data.named import NAMED
from textgen.messages import TextgenError
from textgen.models.ngram import baseline_losses
from textgen.settings import one_of


def corpus(corpus: list[str], json: bool, baselines: bool, **options: Any) -> None:
    files = {name: options.pop(name) for name in ("valid", "test", "vocab_file")}
    read = load_corpus(corpus, options, progress=DownloadBar(), **files)
    summary: dict[str, Any] = dict(read.summary())
    if baselines:
        summary["baselines"] = [
            {"model": model, "split": split, "loss": float(losses.mean())}
            for split in read.held_out
            for model, losses in baseline_losses(read, split).items()
        ]
    if json:
        print_json(summary)
        return
    for name in ("encoding", "tokenizer", "documents", "characters", "tokens", "vocabulary"):
        print(f"{name:<11} {summary[name]:{',' if isinstance(summary[name], int) else ''}}")
    unknown = summary["unknown_rate"]
    print()
    print_table(
        [{"split": s, "tokens": n, "unknown": f"{unknown[s]:.2%}"} for s, n in summary["splits"].items()]
    )
    print()
    print_table([{**each, "token": repr(each["token"])} for each in summary["top"]])
    print()
    print_table(
        [
            {"": row} | {str(i): repr(each["token"]) for i, each in enumerate(summary[row])}
            for row in ("inputs", "targets")
        ]
    )
    if summary.get("baselines"):
        print()
        print_table(summary["baselines"])
    print("\n" + harmless(summary["preview"]))
    for text in summary["notes"]:
        note(text)


def download(names: list[str]) -> int:
    online, failed = tuple(name for name, named in NAMED.items() if named.url), False
    for name in [one_of("corpus", name, online) for name in names] or online:
        try:
            print(name, fetch(name, DownloadBar())["train"].parent)
        except TextgenError as error:
            note(f"textgen: {error}")
            failed = True
    return 2 if failed else 0
