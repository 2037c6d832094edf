"""Byte-pair tokens: start from characters, and join the commonest neighbours again and again.

A character outside the alphabet is spelt as its UTF-8 bytes, so nothing is ever unknown.
"""

import codecs
import functools
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence

import regex

BYTES = {f"<0x{byte:02X}>": bytes([byte]) for byte in range(256)}
# Merges stay inside one chunk. Letters, digits and signs never share a chunk, so no learnt token
# can be spelt like <unk> or <0xE4>. Line breaks, tabs and end markers always stand alone.
_CHUNK = regex.compile(
    r"['’](?:[stmd]|re|ve|ll)\b| ?[\p{L}\p{M}]{1,24}| ?\p{N}{1,4}| ?[^\s\p{L}\p{M}\p{N}\0]{1,8}"
    r"| {1,16}(?![^\s\0])|.",
    regex.DOTALL,
)
_LONGEST = 25  # characters in a chunk
_ALPHABET_SHARE = 0.75  # of the room at most, so that Chinese has room for merges too


def learn(texts: Sequence[str], room: int, min_count: int) -> tuple[str, str]:
    """An alphabet and merges (one a line, with a tab between the halves) for `room` tokens at most."""
    from tokenizers import Tokenizer, models, pre_tokenizers, trainers

    counts: Counter[str] = Counter()
    for text in texts:
        counts.update(text.replace("\0", ""))
    ranked = sorted(counts, key=lambda character: (-counts[character], character))
    common = [character for character in ranked if counts[character] >= min_count] or ranked
    alphabet = "".join(sorted(common[: max(1, int(room * _ALPHABET_SHARE))]))
    outside = re.compile(f"[^{re.escape(alphabet)}]")

    library = Tokenizer(models.BPE())
    library.pre_tokenizer = pre_tokenizers.CharDelimiterSplit("\0")
    chunks = (outside.sub("\0", "\0".join(_CHUNK.findall(text))) for text in texts)
    trainer = trainers.BpeTrainer(vocab_size=room, min_frequency=min_count, show_progress=False)
    library.train_from_iterator(chunks, trainer)
    merges = json.loads(library.to_str())["model"]["merges"]
    return alphabet, "".join(f"{left}\t{right}\n" for left, right in merges)


def tokens(alphabet: str, merges: str) -> list[str]:
    """Every token there is. Raises ValueError for merges that `learn` could not have made."""
    known = dict.fromkeys(alphabet)
    for left, right in _pairs(merges):
        token = left + right
        if left not in known or right not in known or len(token) > _LONGEST or re.search(r"<[0a-z]", token):
            raise ValueError("a merge does not follow from those before it")
        known[token] = None
    if b"\0" in alphabet.encode():
        raise ValueError("the alphabet is not text")
    return [*known, *BYTES]


def _pairs(merges: str) -> list[tuple[str, str]]:
    return [(left, right) for left, right in (line.split("\t") for line in merges.split("\n")[:-1])]


def split(text: str, alphabet: str, merges: str) -> list[str]:
    split_chunk = _splitter(alphabet, merges)
    return [token for chunk in _CHUNK.findall(text) for token in split_chunk(chunk)]


@functools.lru_cache(8)
def _splitter(alphabet: str, merges: str) -> Callable[[str], list[str]]:
    from tokenizers import models

    ids = {token: i for i, token in enumerate(["\0", *tokens(alphabet, merges)])}
    model = models.BPE(ids, _pairs(merges), byte_fallback=True)

    @functools.lru_cache(1 << 16)
    def split_chunk(chunk: str) -> list[str]:
        return [token.value for token in model.tokenize(chunk)]

    return split_chunk


def printed(tokens: Iterable[str], after: Sequence[str] = ()) -> Iterator[str]:
    """Each token's text. A character in bytes comes with its last byte; stray bytes print nothing."""
    decoder = codecs.getincrementaldecoder("utf-8")("ignore")

    def text_of(token: str) -> str:
        if token in BYTES:
            return decoder.decode(BYTES[token]).replace("\0", "")
        decoder.reset()
        return token

    for token in after[-3:]:  # they may have begun a character
        text_of(token)
    return map(text_of, tokens)
