"""Find the units that follow something in a text, and those that remember longest.

Among hundreds of units, one will fit any short text by chance. So a unit is chosen on one half of the
text, and its figure is measured on the other half. The idea is from Karpathy et al. (2015),
"Visualizing and understanding recurrent networks".
"""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from textgen.data.vocabulary import BOS
from textgen.inference.inside import draw, passage, state_vectors
from textgen.inference.patterns import patterns_in
from textgen.inference.scoring import Tick
from textgen.inference.step import Array
from textgen.inference.wires import Wires
from textgen.messages import TextgenError
from textgen.models.checkpoint import Model
from textgen.models.network import Network
from textgen.models.state import State, map_state

TEXTS, LENGTH = 32, 160  # that are searched: so many stretches, of so many tokens
FEWEST_SPANS = 3  # of a pattern in each half, for it to be searched for
HORIZON = 40  # tokens, over which a memory is followed
WORK = 3 * TEXTS * LENGTH  # about how many tokens a search reads


@dataclass(frozen=True)
class Finding:
    pattern: str  # a name from patterns.py, or "marked", or "memory"
    layer: int
    symbol: str  # h, or another part of the state
    unit: int
    r: float | None = None  # its correlation with the pattern, on text other than that which found it
    half_life: int | None = None  # for "memory", in tokens, on other text too. HORIZON means at least that


def find_units(model: Model, text: str = "", tick: Tick = lambda share: None) -> list[Finding]:
    """For each layer, the best unit for each pattern that occurs. With no text, the model writes its own."""
    network = model.network
    if text:
        read = passage(model, text, TEXTS * LENGTH)
        if (length := len(read.ids) // TEXTS) < 2 * HORIZON:
            raise TextgenError(
                "A search needs a text of {count:,} tokens or more.", count=2 * HORIZON * TEXTS
            )
        ids = torch.from_numpy(read.ids[: TEXTS * length]).long().view(TEXTS, length).T
        each_text = [patterns_in(model, read.tokens[: TEXTS * length])]
    else:
        ids = _samples(network, _within(tick, 0))
        each_text = [patterns_in(model, list(map(model.vocabulary.spell, each))) for each in ids.T.tolist()]
    names = list(each_text[0])
    numbers = np.array([[each[name] for each in each_text] for name in names]).reshape(len(names), TEXTS, -1)
    wanted = torch.from_numpy(numbers).permute(2, 1, 0)  # [time, texts, patterns]

    rs, gaps, spans = [], [], []
    for half, (texts, patterns) in enumerate(zip(ids.chunk(2, 1), wanted.chunk(2, 1), strict=True)):
        r, gap = _measure(network, texts, patterns, _within(tick, (1 + half) / 3))
        rs.append(r)
        gaps.append(gap)
        spans.append((patterns.diff(dim=0) < 0).sum((0, 1)))

    symbols, found = list(state_vectors(network, network.zero_state(1)[0])), []
    for layer in range(network.shape.layers):
        for i, name in enumerate(names):
            if min(spans[0][i], spans[1][i]) >= FEWEST_SPANS:
                part, unit = _largest(rs[0][layer, :, i].abs())
                found.append(Finding(name, layer, symbols[part], unit, r=float(rs[1][layer, part, i, unit])))
        finding, checking = (gap[:, layer] for gap in gaps)
        # A unit that hardly varies has nothing to forget.
        varies = finding[0] > finding[0].median(-1, keepdim=True).values / 4
        part, unit = _largest(_half_lives(finding) * varies)
        half_life = int(_half_lives(checking)[part, unit])
        found.append(Finding("memory", layer, symbols[part], unit, half_life=half_life))
    return found


def find_marked(wires: Wires, marked: NDArray[np.bool_], layer: int = 0) -> Finding | None:
    """The unit that follows the marked tokens. The earlier spans find it, and the later ones give its r."""
    changes = np.diff(marked.astype(int), prepend=0, append=0)
    starts, ends = np.flatnonzero(changes > 0), np.flatnonzero(changes < 0)
    if marked.all() or not marked.any():
        return None
    later = (len(starts) + 1) // 2  # the first span that does not help to find the unit
    split = (ends[later - 1] + starts[later] + 1) // 2 if later < len(starts) else len(marked)
    values = np.stack([wires.vectors[symbol][1:] for symbol in wires.states], 1)  # [tokens, parts, units]
    part, unit = _largest(torch.from_numpy(correlation(values[:split], marked[:split])).abs())
    can_check = len(set(marked[split:])) == 2
    r = float(correlation(values[split:, part, unit], marked[split:])) if can_check else None
    return Finding("marked", layer, wires.states[part], unit, r)


def correlation(values: Array, pattern: Array | NDArray[np.bool_]) -> NDArray[np.float64]:
    """Pearson's r of each column of values, [tokens, ...], with a pattern. A constant has 0."""
    ours, theirs = values - values.mean(0, dtype=float), pattern - pattern.mean(dtype=float)
    return np.tensordot(theirs, ours, 1) / (np.linalg.norm(ours, axis=0) * np.linalg.norm(theirs)).clip(1e-12)


def _within(tick: Tick, start: float) -> Tick:
    """The tick for one third of a search."""
    return lambda share: tick(start + share / 3)


def _largest(scores: Tensor) -> tuple[int, int]:
    return divmod(int(scores.argmax()), scores.shape[1])


def _half_lives(gaps: Tensor) -> Tensor:
    """How many tokens it takes each unit's gap to halve."""
    return (gaps > gaps[0] / 2).cumprod(0).sum(0)


def _samples(network: Network, tick: Tick) -> Tensor:
    """[LENGTH, TEXTS], the same each time."""
    last, state, drawn = torch.full([TEXTS], BOS), network.zero_state(TEXTS), []
    random = torch.Generator().manual_seed(0)
    for step in range(LENGTH):
        tick(step / LENGTH)
        last, state = draw(network, last, state, random)
        drawn.append(last)
    return torch.stack(drawn)


def _read(network: Network, tokens: Tensor, state: State) -> State:
    return network.recurrent(network.embed(tokens[None]), state)[1]


def _stacked(network: Network, state: State) -> Tensor:
    """[layers, parts, texts, units]"""
    return torch.stack(
        [torch.stack(list(state_vectors(network, layer).values())) for layer in state]
    ).double()


@torch.no_grad()
def _measure(network: Network, ids: Tensor, patterns: Tensor, tick: Tick) -> tuple[Tensor, Tensor]:
    """Read texts side by side, keeping only sums. Returns the correlations and the gaps.

    Correlations: [layers, parts, patterns, units]. For the gaps, each stretch of HORIZON tokens is also
    read from the state that another text has left. A unit remembers for as long as the two readings
    differ in it. Gaps: [tokens since, layers, parts, units].
    """
    centred = patterns.double() - patterns.double().mean((0, 1))
    state = swapped = _read(network, torch.full([ids.shape[1]], BOS), network.zero_state(ids.shape[1]))
    total = squares = products = torch.zeros(())
    gaps = [torch.zeros(())] * HORIZON
    for step, tokens in enumerate(ids):
        tick(step / len(ids))
        state = _read(network, tokens, state)
        values = _stacked(network, state)
        total, squares = total + values.sum(2), squares + values.square().sum(2)
        products = products + centred[step].T @ values
        if HORIZON <= step < len(ids) - len(ids) % HORIZON:
            since = step % HORIZON
            swapped = _read(network, tokens, swapped) if since else map_state(lambda s: s.roll(1, 0), state)
            gaps[since] = gaps[since] + (values - _stacked(network, swapped)).abs().sum(2)
    spread = (squares - total.square() / ids.numel()).clamp(min=1e-6).sqrt()
    lengths = centred.square().sum((0, 1)).sqrt().clamp(min=1e-6)
    return (products / spread[:, :, None] / lengths[:, None]).nan_to_num(), torch.stack(gaps)
