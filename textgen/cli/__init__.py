"""The `textgen` command. Its flags come from the settings; its work is done by `textgen.api`."""

import argparse
import gc
import importlib
import io
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields

from textgen.data.named import NAMED
from textgen.messages import TextgenError, harmless
from textgen.settings import (
    RECIPES,
    Course,
    Group,
    Learning,
    Reading,
    Sampling,
    Scoring,
    Search,
    Shape,
    known,
)

_MODEL = "a shipped set (ag-news), one of its cells (ag-news/lstm), a checkpoint or a folder"
_ONE_MODEL = "one cell of a shipped set (ag-news/lstm), or a checkpoint"


def add_settings(parser: argparse.ArgumentParser, group: type[Group], only: Sequence[str] = ()) -> None:
    flags = parser.add_argument_group(str(group.__doc__).split(".")[0])
    for each in fields(group):
        if only and each.name not in only:
            continue
        flag, about = "--" + each.name.replace("_", "-"), each.metadata
        text = f"{about['help']} [{'automatic' if about['auto'] else each.default}]"
        if each.type is bool:
            flags.add_argument(flag, action=argparse.BooleanOptionalAction, help=text)
        else:
            text += "; one value, or as in rnn=X,lstm=Y" if about["per_cell"] else ""
            name = ("|".join(about["allowed"]) or "TEXT") if each.type is str else "N"
            flags.add_argument(flag, metavar=name, help=text)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("textgen", description="Watch RNN, LSTM and GRU language models learn.")
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, module: str, help: str, json: bool = True) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=help, description=help)
        sub.set_defaults(module=module)
        if json:
            sub.add_argument("--json", action="store_true", help="Print JSON alone")
        return sub

    train = command("train", "train", "Race the cells on a corpus")
    corpus = command("corpus", "corpus", "Show how a corpus is read")
    for sub in (train, corpus):
        sub.add_argument("corpus", nargs="+", help=f"files, folders, hf:OWNER/NAME, or {', '.join(NAMED)}")
        sub.add_argument("--recipe", metavar="NAME", help=", ".join(RECIPES))
        sub.add_argument("--valid", metavar="FILE", help="Validation text, in place of a part of the corpus")
        sub.add_argument("--test", metavar="FILE", help="Test text, scored at the end")
        sub.add_argument("--vocab-file", metavar="FILE", help="Read if it exists, otherwise written")
        add_settings(sub, Reading)
    corpus.add_argument("--baselines", action="store_true", help="Also score the unigram and 5-gram models")
    train.add_argument("--out", metavar="DIR", required=True, help="Where to write <cell>.safetensors")
    train.add_argument("--cells", metavar="rnn,lstm,gru", help="The cells to train")
    train.add_argument("--from", dest="start_from", metavar="MODEL", help="Train existing models further")
    train.add_argument("--resume", action="store_true", help="Go on with the run in --out")
    train.add_argument("--overwrite", action="store_true", help="Replace the models in --out")
    for group in (Course, Shape, Learning):
        add_settings(train, group)

    generate = command("generate", "use", "Continue a prompt")
    generate.add_argument("model", nargs="+", help=_MODEL)
    generate.add_argument("--prompt", default="", metavar="TEXT")
    generate.add_argument("--samples", type=int, default=1, metavar="N", help="Texts per model")
    generate.add_argument("--interactive", action="store_true", help="Keep asking for prompts")
    add_settings(generate, Sampling)

    beam = command("beam", "use", "Search for the likeliest continuations", json=False)
    beam.add_argument("model", help=_ONE_MODEL)
    prompts = beam.add_mutually_exclusive_group(required=True)
    prompts.add_argument("--prompt", metavar="TEXT")
    prompts.add_argument("--prompts", metavar="FILE", help="One prompt a line")
    beam.add_argument("--out", metavar="FILE", help="Write the result here")
    add_settings(beam, Search)
    add_settings(beam, Reading, only=["encoding"])

    perplexity = command("perplexity", "use", "Score a text")
    perplexity.add_argument("model", nargs="+", help=_MODEL)
    text = perplexity.add_mutually_exclusive_group(required=True)
    text.add_argument("--text")
    text.add_argument("--file")
    add_settings(perplexity, Scoring)

    export = command("export", "use", "Write one step of a model for a phone or a browser", json=False)
    export.add_argument("model", help=_ONE_MODEL)
    export.add_argument("--onnx", metavar="FILE", required=True, help="The ONNX file to write")

    lab = command("lab", "lab", "Show the evidence for one of the lab's ten questions", json=False)
    lab.add_argument("number", metavar="N", help="1 to 10")
    lab.add_argument("--text", help="Your own text, where the question takes one")
    lab.add_argument("--models", help="A shipped set or a folder, for the live questions")
    again = lab.add_mutually_exclusive_group()
    again.add_argument("--again", action="store_true", help="Run a short version of the experiment now")
    again.add_argument("--record", action="store_true", help="Run it in full, and replace the recording")

    command("models", "use", "List the shipped models")
    download = command("download", "corpus", "Fetch named corpora, for use offline", json=False)
    download.add_argument("names", nargs="*", metavar="NAME", help="default: all of them")

    app = command("app", "app", "Start the web page", json=False)
    app.add_argument("--host", help="0.0.0.0 lets a class connect [127.0.0.1]")
    app.add_argument("--port", type=int, help="[7860, or the next free one]")
    app.add_argument("--no-browser", action="store_true", help="Do not open a browser")
    app.add_argument("--share", action="store_true", help="Also give a public link, through Gradio's tunnel")
    app.add_argument("--plain", action="store_true", help="Turn every fast path off")

    for sub in (train, generate, beam, perplexity, export, app):
        help = "A cell of one's own; may be given several times"
        sub.add_argument("--cell", action="append", default=[], metavar="FILE.py:Class", help=help)
    return parser


@contextmanager
def no_collection() -> Iterator[None]:
    """Imports make many objects and no garbage, so looking for garbage among them only takes time."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def main(arguments: Sequence[str] | None = None) -> int:
    for stream in (sys.stdin, sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper) and stream.encoding.lower() != "utf-8":
            stream.reconfigure(encoding="utf-8")
    parsed, strange = (parser := build_parser()).parse_known_args(arguments)
    options = vars(parsed)
    try:
        if strange:
            if strange[0].startswith("--"):
                flags = [name.replace("_", "-") for name in options if name not in ("command", "module")]
                known(strange[0][2:].partition("=")[0], flags)
            parser.error(f"unrecognized arguments: {harmless(' '.join(strange))}")
        # Each command imports only what it needs.
        with no_collection():
            module = importlib.import_module(f"textgen.cli.{options.pop('module')}")
        if "cell" in options:
            from textgen.models.own import from_file

            options["own"] = [from_file(place) for place in options.pop("cell")]
        if (command := options.pop("command")) == "app":
            os.environ.update({"TEXTGEN_PLAIN": "1"} if options.pop("plain") else {})
            options["cells"] = options.pop("own")
        return getattr(module, command)(**options) or 0
    except TextgenError as error:
        print(f"textgen: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as after `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
