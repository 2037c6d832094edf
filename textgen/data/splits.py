"""Choose the text that training never sees, and the order of the documents."""

import re
import zlib
from pathlib import PurePath

import numpy as np

from textgen.data.tokenizer import END, Tokenizer, pieces
from textgen.data.vocabulary import EOS, Ids

FEWEST_TOKENS = 2000  # a shorter text has nothing to spare
MOST_HELD_OUT = 60_000  # tokens: enough to fix a loss to about 0.01 nats
SPLIT_NAMES = {
    "train": "train", "training": "train", "test": "test", "testing": "test",
    "valid": "valid", "validation": "valid", "val": "valid", "dev": "valid",
}  # fmt: skip


def split_of(path: PurePath) -> str:
    """The split that a path names, as in dev.txt, train/1.txt or wiki.test.raw; or else nothing."""
    stem = path.stem.lower()
    names = [
        stem,
        *(folder.lower() for folder in path.parent.parts[::-1]),
        *re.findall("[a-z]+", path.name.lower())[::-1],
    ]
    return next((SPLIT_NAMES[name] for name in names if name in SPLIT_NAMES), "")


def hold_out(text: str, tokenizer: Tokenizer) -> tuple[str, str]:
    """Split a prepared text into a training part and about a tenth, spread through the text."""
    head = text[:200_000]
    # Subwords are not learnt yet, but one is about four bytes in any script.
    in_head = len(head.encode()) / 4 if tokenizer.kind == "subword" else len(tokenizer.split(head))
    tokens = in_head * len(text) / max(1, len(head))
    if tokens < FEWEST_TOKENS:
        return text, ""
    share = min(0.1, MOST_HELD_OUT / tokens)
    if tokenizer.documents and (split := _whole_documents(text, share)):
        return split
    return _blocks(text, share, blocks=int(np.clip(tokens * share // 500, 2, 64)))


def hold_out_tail(text: str, share: float) -> tuple[str, str]:
    cut = int(len(text) * (1 - share))
    return text[:cut], text[cut:]


def shuffle_documents(ids: Ids, seed: int = 0) -> Ids:
    """The same documents in another order. Whatever follows the last end marker stays last."""
    stops = np.flatnonzero(ids == EOS) + 1
    lengths = np.diff(stops, prepend=0)
    order = np.random.RandomState(seed).permutation(len(stops))  # NumPy never changes this stream
    shuffled, done = ids.copy(), 0
    for some in np.array_split(order, 1 + len(ids) // 1_000_000):  # to keep the index small
        moved_by = np.repeat(stops[some] - np.cumsum(lengths[some]), lengths[some])
        shuffled[done : done + len(moved_by)] = ids[moved_by + np.arange(len(moved_by))]
        done += len(moved_by)
    return shuffled


def _whole_documents(text: str, share: float) -> tuple[str, str] | None:
    """Choose documents by their hash, so that every copy of one falls on the same side."""
    runs, unfinished = [], []  # runs of whole documents
    for piece in pieces(text):
        unfinished.append(piece)
        if piece.endswith(END):
            runs.append("".join(unfinished))
            unfinished = []
    hashes = [np.fromiter(map(zlib.crc32, run.encode().split(b"\0")[:-1]), np.uint32) for run in runs]
    threshold = np.quantile(np.concatenate(hashes), share, method="lower")
    train, held = [], []
    for run, run_hashes in zip(runs, hashes, strict=True):
        documents = np.array(run.split(END)[:-1], dtype=object)
        train.append(END.join([*documents[run_hashes > threshold], ""]))
        held.append(END.join([*documents[run_hashes <= threshold], ""]))
    if sum(map(len, held)) > len(text) / 2:  # one document is most of the text
        return None
    return "".join(train), "".join(held)


def _blocks(text: str, share: float, blocks: int) -> tuple[str, str]:
    """Take a block from the middle of each of `blocks` equal stretches."""
    stretch = len(text) / blocks
    reach = int(stretch * share / 4)
    cuts = [0]
    for block in range(blocks):
        for edge in (0.5 - share / 2, 0.5 + share / 2):
            cut = int((block + edge) * stretch)
            breaks = (text.find(mark, cut, cut + reach) for mark in (END, "\n", " "))
            cuts.append(next((found + 1 for found in breaks if found >= 0), cut))
    parts = [text[start:stop] for start, stop in zip(cuts, [*cuts[1:], len(text)], strict=True)]
    return "".join(parts[::2]), "".join(parts[1::2])
