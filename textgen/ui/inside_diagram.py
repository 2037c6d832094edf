"""The diagrams of the cells: wires and operations in an SVG, with a strip for each vector laid over it.

Every part names the equations that it belongs to, so that pointing at one can light it.
"""

from dataclasses import dataclass, field

from textgen.ui.inside_scene import Scene
from textgen.ui.markup import Html, join, tag
from textgen.ui.words import Words

WIDTH, HEIGHT = 870, 496
STRIP_WIDTH, STRIP_HEIGHT = 172, 46
LEFT, MIDDLE, RIGHT = 4, 306, 676  # where strips start: before the cell, in it and after it
ROWS = [62, 160, 256, 352, 448]
H_BUS, X_BUS, SQUASH = 206, 222, 266  # the uprights that carry h and x to each σ or tanh, and its place
OUT = MIDDLE + STRIP_WIDTH
MOST_ROWS = 4  # of an own cell's gates; `textgen.trace` has the rest


@dataclass
class Diagram:
    scene: Scene
    t: Words
    wires: list[Html] = field(default_factory=list)
    nodes: list[Html] = field(default_factory=list)
    overlays: list[Html] = field(default_factory=list)
    symbols: list[str] = field(default_factory=list)

    def wire(self, parts: str, path: str, style: str = "arrow") -> None:
        self.wires.append(tag(f"path.wire.{style}", d=f"M{path}", data_part=parts))

    def joint(self, parts: str, x: int, y: int) -> None:
        self.nodes.append(tag("circle.joint", cx=x, cy=y, r=4, data_part=parts))

    def node(self, parts: str, label: str, x: int, y: int) -> None:
        half = 15 if len(label) == 1 else 8 + 9 * len(label) // 2
        shape = tag("rect", x=x - half, y=y - 15, width=2 * half, height=30, rx=15)
        self.nodes.append(tag("g.node", shape, tag("text", label, x=x, y=y + 6), data_part=parts))

    def overlay(self, name: str, box: tuple[int, int, int, int], *children: object, **more: object) -> None:
        shares = (100 * length / whole for length, whole in zip(box, (WIDTH, HEIGHT) * 2, strict=True))
        style = "left:{:.2f}%;top:{:.2f}%;width:{:.2f}%;height:{:.2f}%".format(*shares)
        self.overlays.append(tag(name, *children, style=style, **more))

    def strip(
        self, parts: str, symbol: str, x: int, y: int, name: str = "", shown: Html | None = None
    ) -> None:
        label = tag("span.name", shown or letter(symbol), " ", name or self.scene.name_of(symbol, self.t))
        box = x, y - STRIP_HEIGHT // 2, STRIP_WIDTH, STRIP_HEIGHT
        canvas = tag("canvas", data_symbol=symbol, data_gate=self.scene.wires.is_gate(symbol))
        loop = (
            tag("span.loop", "↻ ", self.t("last step's new"), " ", letter(symbol[:-1]))
            if "-" in symbol
            else ""
        )
        self.overlay("div.strip", box, label, canvas, tag("span.ring"), loop, data_part=parts)
        self.symbols.append(symbol)

    def input(self, parts: str) -> None:
        """The token, and its vector."""
        t, middle = self.t, LEFT + STRIP_WIDTH // 2
        name = t("from layer {layer}", layer=self.scene.layer) if self.scene.layer else t("embedding")
        self.strip(parts, "x", LEFT, ROWS[3], name)
        self.wire(parts, f"{middle} {ROWS[4] - 20}V{ROWS[3] + 26}")
        self.overlay("div.reading", (LEFT, ROWS[4] - 20, STRIP_WIDTH, 40), data_part=parts)

    def squashed(self, symbol: str, parts: str, function: str, y: int, from_h: bool = True) -> None:
        """x and the earlier h go through σ or tanh, and make a gate or a candidate."""
        edge = SQUASH - (15 if function == "σ" else 26)
        self.wire(symbol, f"{X_BUS} {y + 6}H{edge}", "input")
        self.joint(symbol, X_BUS, y + 6)
        if from_h:
            self.wire(symbol, f"{H_BUS} {y - 6}H{edge}", "plain")
            self.joint(symbol, H_BUS, y - 6)
        self.node(symbol, function, SQUASH, y)
        self.wire(symbol, f"{SQUASH} {y}H{MIDDLE - 2}")
        self.strip(parts, symbol, MIDDLE, y)

    def output(self, h_row: int, parts: str = "h p") -> None:
        """The new h, and the bars above or below it."""
        x, y, step = RIGHT + STRIP_WIDTH - 20, ROWS[h_row], -1 if h_row > 2 else 1
        self.strip(parts, "h", RIGHT, y, self.t("new state"))
        above = self.scene.layer + 1 < self.scene.model.network.shape.layers
        self.wire("p", f"{x} {y + 23 * step}V{y + (110 if step > 0 else -98)}")
        self.node("p", "softmax", x, y + 62 * step)
        title = self.t("From the top layer") if above else self.t("Next token (✓ true)")
        top = ROWS[0] + 46 if step < 0 else y + 88
        box = RIGHT - 22, top, WIDTH - RIGHT + 22, 240
        self.overlay("div.guesses", box, tag("small", title), tag("div"), data_part="p")


def letter(symbol: str) -> Html:
    """`h-` is the earlier h."""
    earlier = tag("sub", "t−1") if symbol.endswith("-") else ""
    return join([tag("var", symbol.removesuffix("-")), earlier])


def _rnn(d: Diagram, t: Words) -> None:
    top, add, squash = ROWS[0], 530, 596
    d.strip("h", "h-", LEFT, ROWS[1], t("earlier state"))
    d.input("h")
    for matrix, symbol, y, style in (("U", "h-", ROWS[1], "arrow"), ("W", "x", ROWS[3], "arrow.input")):
        d.wire("h", f"{LEFT + STRIP_WIDTH} {y}H{MIDDLE - 2}", style)
        d.node("h", matrix, 244, y)
        name = t("the past") if matrix == "U" else t("this token")
        d.strip("h", f"{matrix}h", MIDDLE, y, name, join([letter(matrix), letter(symbol)]))
        d.wire("h", f"{OUT} {y}H{add}V{ROWS[2] + (17 if y > ROWS[2] else -17)}")
    d.node("h", "+", add, ROWS[2])
    d.wire("h", f"{add} {ROWS[2]}H{squash}V{top}H{RIGHT - 2}")
    d.node("h", "tanh", squash, ROWS[1])
    d.output(0)


def _lstm(d: Diagram, t: Words) -> None:
    top, f, i, g, o = ROWS
    keep, add, show, edge = 512, 560, 612, LEFT + STRIP_WIDTH
    d.strip("c", "c-", LEFT, top, t("earlier memory"))
    d.strip("f i g o", "h-", LEFT, (f + i) // 2, t("earlier state"))
    d.input("f i g o")
    d.wire("f i g o", f"{edge} {(f + i) // 2}H{H_BUS}M{H_BUS} {f - 6}V{o - 6}", "plain")
    d.wire("f i g o", f"{edge} {g + 6}H{X_BUS}M{X_BUS} {f + 6}V{o + 6}", "input")
    for symbol, y in zip("figo", ROWS[1:], strict=True):
        d.squashed(symbol, f"{symbol} {'h' if symbol == 'o' else 'c'}", "tanh" if symbol == "g" else "σ", y)
    d.wire("c", f"{edge} {top}H{RIGHT - 2}", "arrow.belt")
    d.wire("c", f"{OUT} {f}H{keep}V{top + 17}")
    d.wire("c", f"{OUT} {i}H{add - 17}")
    d.wire("c", f"{OUT} {g}H{add}V{i + 17}")
    d.wire("c", f"{add} {i}V{top + 17}")
    for label, x, y in (("×", keep, top), ("×", add, i), ("+", add, top)):
        d.node("c", label, x, y)
    d.strip("c h", "c", RIGHT, top, t("new memory"))
    d.wire("h", f"{show} {top}V{o - 17}")
    d.joint("h", show, top)
    d.node("h", "tanh", show, g)
    d.wire("h", f"{OUT} {o}H{show - 17}")
    d.node("h", "×", show, o)
    d.wire("h", f"{show} {o}H{RIGHT - 2}")
    d.output(4)


def _gru(d: Diagram, t: Words) -> None:
    top, z, r, reset, n = ROWS
    keep, add, edge = 506, 616, LEFT + STRIP_WIDTH
    d.strip("z r n h", "h-", LEFT, top, t("earlier state"))
    d.input("z r n")
    d.wire("z r n h", f"{edge} {top}H{H_BUS}", "belt")
    d.wire("h", f"{H_BUS} {top}H{RIGHT - 2}", "arrow.belt")
    d.wire("z r n", f"{H_BUS} {top}V{r - 6}", "plain")
    d.joint("z r n h", H_BUS, top)
    d.wire("z r n", f"{edge} {reset + 12}H{X_BUS}M{X_BUS} {z + 6}V{n + 6}", "input")
    d.squashed("z", "z h", "σ", z)
    d.squashed("r", "r n", "σ", r)
    d.squashed("n", "n h", "tanh", n, from_h=False)
    middle = MIDDLE + STRIP_WIDTH // 2
    d.wire("n", f"{H_BUS} {r - 6}V{reset - 24}H{middle - 17}")
    d.wire("n", f"{middle} {r + 23}V{reset - 41}")
    d.wire("n", f"{middle} {reset - 24}V{reset + 22}H{SQUASH}V{n - 17}")
    d.node("n", "U", SQUASH, reset - 24)
    d.node("n", "×", middle, reset - 24)
    d.wire("h", f"{keep} {z}V{top + 17}")
    d.wire("h", f"{OUT} {z}H{add - 17}")
    d.joint("h", keep, z)
    d.wire("h", f"{OUT} {n}H{add}V{z + 17}")
    d.wire("h", f"{add} {z}V{top + 17}")
    for label, x, y in (("×", keep, top), ("1−z", 553, z), ("×", add, z), ("+", add, top)):
        d.node("h", label, x, y)
    d.output(0)


def _own(d: Diagram, t: Words) -> None:
    """The equations are not known: the cell is a box, with whatever it shows of itself."""
    wires, edge = d.scene.wires, LEFT + STRIP_WIDTH
    d.input("")
    d.wire("", f"{edge} {ROWS[3]}H190", "arrow.input")
    for symbol, y in zip(wires.inner[:MOST_ROWS], ROWS[1:], strict=False):
        d.strip(symbol, symbol, MIDDLE + 24, y)
    for symbol, y in zip([*wires.states[1:2], "h"], ROWS, strict=False):
        d.strip(symbol, f"{symbol}-", LEFT, y, t("earlier state"))
        d.wire(symbol, f"{edge} {y}H190")
    for symbol in wires.states[1:2]:
        d.strip(symbol, symbol, RIGHT, ROWS[0], t("new state"))
        d.wire(symbol, f"646 {ROWS[0]}H{RIGHT - 2}")
    h_row = 4 if len(wires.states) > 1 else 0
    d.wire("h", f"646 {ROWS[h_row]}H{RIGHT - 2}")
    d.output(h_row)


def diagram(scene: Scene, t: Words) -> tuple[Html, list[str]]:
    """The diagram, and the symbols of the vectors that it shows."""
    d = Diagram(scene, t)
    {"rnn": _rnn, "lstm": _lstm, "gru": _gru, None: _own}[scene.wires.textbook](d, t)
    head = tag("path", d="M0 0L10 5L0 10z")
    size = {"markerWidth": 10, "markerHeight": 10, "markerUnits": "userSpaceOnUse"}
    marker = tag("marker", head, id="inside-arrow", refX=8, refY=5, orient="auto", **size)
    body = tag("rect.body", x=192, y=4, width=454, height=HEIGHT - 8, rx=22)
    name = tag("text.title", scene.model.cell.upper()[:24], x=210, y=31)
    said = t("{count:,} units, a square each: click one", count=scene.model.network.shape.hidden)
    hint = tag("text.hint", said, x=630, y=31 if scene.wires.textbook else 56)
    picture = tag("svg", marker, body, name, hint, *d.wires, *d.nodes, viewBox=f"0 0 {WIDTH} {HEIGHT}")
    return tag("div.diagram", picture, *d.overlays), d.symbols
