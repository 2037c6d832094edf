"""Byte-pair tokens: start from characters, and join the commonest neighbours again and again.

A character outside the alphabet is spelt as its UTF-8 bytes, so nothing is ever unknown.
"""

import codecs
import functools
import heapq
import operator
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from math import inf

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
    counts: Counter[str] = Counter()
    for text in texts:
        counts.update(text.replace("\0", ""))
    ranked = sorted(counts, key=lambda character: (-counts[character], character))
    common = [character for character in ranked if counts[character] >= min_count] or ranked
    alphabet = "".join(sorted(common[: max(1, int(room * _ALPHABET_SHARE))]))
    outside = re.compile(f"[^{re.escape(alphabet)}]")
    chunks: Counter[str] = Counter()
    for text in texts:
        chunks.update(outside.sub("\0", "\0".join(_CHUNK.findall(text))).split("\0"))
    merges = _merges(chunks, alphabet, room, min_count)
    return alphabet, "".join(f"{left}\t{right}\n" for left, right in merges)


def _merges(chunks: Counter[str], alphabet: str, room: int, min_count: int) -> Iterator[tuple[str, str]]:
    """The commonest pair of neighbours, again and again. In a tie, the oldest tokens go first.

    Each token is coded as one character, so a pair is a string of two, and `replace` merges it.
    """
    codes = {token: chr(i) for i, token in enumerate(alphabet)}
    names, table = list(alphabet), str.maketrans(codes)
    words, repeats = [chunk.translate(table) for chunk in chunks], list(chunks.values())
    counts: defaultdict[str, int] = defaultdict(int)
    places: defaultdict[str, list[int]] = defaultdict(list)  # the words in which each pair has been seen
    for place, word in enumerate(words):
        for pair in map(operator.add, word, word[1:]):
            counts[pair] += repeats[place]
            places[pair].append(place)

    queue = sorted((-count, pair) for pair, count in counts.items())
    while queue and len(names) < room:
        queued, best = heapq.heappop(queue)
        if -queued != counts[best]:  # it has become rarer
            heapq.heappush(queue, (-counts[best], best))
            continue
        if counts[best] < max(1, min_count):
            return
        yield (left := names[ord(best[0])]), (right := names[ord(best[1])])
        if left + right not in codes:
            codes[left + right] = chr(len(names))
            names.append(left + right)
        code, new_pairs = codes[left + right], set()
        for place in places.pop(best):
            word = words[place]
            while (at := word.find(best)) >= 0:
                before, after = word[:at][-1:], word[at + 2 : at + 3]
                for lost, gained in ((before + best[0], before + code), (best[1] + after, code + after)):
                    if len(gained) == 2:  # a neighbour has left one pair and entered another
                        counts[lost] -= repeats[place]
                        counts[gained] += repeats[place]
                        places[gained].append(place)
                        new_pairs.add(gained)
                word = word.replace(best, code, 1)
            words[place] = word
        counts[best] = 0
        for pair in new_pairs:
            heapq.heappush(queue, (-counts[pair], pair))


def tokens(alphabet: str, merges: str) -> list[str]:
    """Every token there is. Raises ValueError for a merge of unknown parts, too long, or like a marker."""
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
    letters, ranks = {*alphabet, "\0"}, {pair: rank for rank, pair in enumerate(_pairs(merges))}
    byte_tokens = list(BYTES)

    @functools.lru_cache(1 << 16)
    def split_chunk(chunk: str) -> list[str]:
        parts = list(chunk)
        while (order := [ranks.get(pair, inf) for pair in pairwise(parts)]) and (first := min(order)) < inf:
            at = order.index(first)  # the merge that was learnt first
            parts[at : at + 2] = [parts[at] + parts[at + 1]]
        spelt = []
        for part in parts:
            spelt += [part] if part[0] in letters else [byte_tokens[byte] for byte in part.encode()]
        return spelt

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
