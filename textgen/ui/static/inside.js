// The Inside tab's moving parts. The server sends every token's vectors at once, so stepping asks nothing.
// Each element has its data in an attribute, and is replaced whole when that changes: see inside_scene.py.
{
  const PLAY_MS = 1100, ROW_PIXELS = 6;
  const tab = () => textgen.tabs.inside;
  const shown = (name) => tab().element.querySelector(name);

  // A byte for each number: -127 is -1, and 127 is 1.
  const unpacked = (text) => Int8Array.from(atob(text), (character) => character.charCodeAt(0));

  // Paint bytes as a grid of pixels. The paper shows through, so zero is white by day and black by night.
  const paint = (canvas, values, columns, isGate) => {
    const colour = (name) => {
      const pen = textgen.make("canvas", {}).getContext("2d", { willReadFrequently: true });
      pen.fillStyle = getComputedStyle(canvas).getPropertyValue(name);
      pen.fillRect(0, 0, 1, 1);
      return [...pen.getImageData(0, 0, 1, 1).data.slice(0, 3)];
    };
    const [negative, positive] = (canvas.colours ??= [colour("--negative"), colour(isGate ? "--cell" : "--positive")]);
    const image = new ImageData(columns, Math.ceil(values.length / columns));
    values.forEach((value, i) => image.data.set([...(value < 0 ? negative : positive), 2 * Math.abs(value)], 4 * i));
    Object.assign(canvas, { width: image.width, height: image.height }).getContext("2d").putImageData(image, 0, 0);
  };

  // The column and row of the canvas's pixel under the pointer.
  const pointed = ({ target, offsetX, offsetY }) => [
    Math.max(0, Math.min(target.width - 1, Math.floor((offsetX / target.clientWidth) * target.width))),
    Math.max(0, Math.min(target.height - 1, Math.floor((offsetY / target.clientHeight) * target.height))),
  ];

  // Like a term's explanation, but it follows the pointer.
  const tell = ({ clientX, clientY }, text) => {
    const { tip } = textgen;
    Object.assign(tip, { hidden: false, textContent: text });
    tip.style.left = `${Math.max(0, Math.min(clientX + 14, innerWidth - tip.offsetWidth - 8))}px`;
    tip.style.top = `${clientY - tip.offsetHeight - 12}px`;
  };

  class Drawn extends HTMLElement {
    connectedCallback() {
      queueMicrotask(() => this.isConnected && !this.data && this.start((this.data = JSON.parse(this.getAttribute("data")))));
      this.theme = new MutationObserver(() => {
        for (const canvas of this.querySelectorAll("canvas")) canvas.colours = null;
        this.draw();
      });
      this.theme.observe(document.body, { attributeFilter: ["class"] });
    }

    disconnectedCallback() {
      this.theme.disconnect();
    }
  }

  // Step: the row of tokens and the diagram.

  let playing = null; // a timer, which outlives a change of cell
  const play = (wanted) => {
    clearInterval(playing);
    playing = wanted ? setInterval(() => shown("inside-step")?.advance(), PLAY_MS) : null;
    shown('[data-move="play"]')?.setAttribute("aria-pressed", !!wanted);
  };

  customElements.define("inside-step", class extends Drawn {
    start({ vectors, guesses }) {
      this.last = guesses.length - 1;
      this.vectors = Object.fromEntries(Object.entries(vectors).map(([symbol, text]) => [symbol, unpacked(text)]));
      this.onclick = (event) => this.clicked(event);
      this.onpointermove = (event) => this.unitAt(event) !== null && tell(event, `${this.data.unit} ${this.unitAt(event)}`);
      play(playing);
      this.draw();
    }

    get place() {
      return Math.min(this.last, tab().chosen.place ?? this.data.place);
    }

    // The vector of this symbol at the current token. `h-` is h at the token before.
    vector(symbol, place = this.place) {
      if (symbol.endsWith("-")) return place ? this.vector(symbol.slice(0, -1), place - 1) : this.vectors[symbol];
      const size = this.vectors[symbol].length / (this.last + 1);
      return this.vectors[symbol].subarray(place * size, (place + 1) * size);
    }

    unitAt(event) {
      const symbol = event.target.dataset?.symbol;
      if (!symbol || symbol === "x") return null; // x has a size of its own
      const [column, row] = pointed(event), unit = row * event.target.width + column;
      return unit < this.vector(symbol).length ? unit : null;
    }

    clicked(event) {
      const { move, place } = event.target.closest("[data-move], [data-place]")?.dataset ?? {};
      if (move === "play") this.toggle();
      else if (move || place) play(false), this.go(place ? Number(place) : this.place + (move === "on" ? 1 : -1));
      else if (this.unitAt(event) !== null) tab().set({ unit: String(this.unitAt(event)) });
    }

    toggle() {
      play(!playing);
      if (playing) this.go(this.place === this.last ? 0 : this.place + 1);
    }

    advance() {
      if (this.offsetParent) this.go(this.place + 1);
      if (!this.offsetParent || this.place === this.last) play(false);
    }

    go(wanted) {
      const place = Math.max(0, Math.min(this.last, wanted)), isNext = place === this.place + 1;
      tab().set({ place }, false);
      this.draw();
      if (!isNext || matchMedia("(prefers-reduced-motion: reduce)").matches) return;
      // The new state goes round to be the earlier one: this is what makes the network recurrent.
      for (const earlier of this.querySelectorAll('[data-symbol$="-"]')) {
        const source = this.querySelector(`[data-symbol="${earlier.dataset.symbol.slice(0, -1)}"]`);
        earlier.getAnimations().forEach((each) => each.cancel());
        const [from, to] = [source, earlier].map((each) => each.getBoundingClientRect());
        const translate = [`${from.x - to.x}px ${from.y - to.y}px`, "0 0"];
        earlier.animate({ translate }, { duration: 450, easing: "cubic-bezier(0.3, 0, 0.2, 1)" });
      }
    }

    draw() {
      if (!this.data) return;
      const { place } = this, { make } = textgen, sums = shown("inside-sums"), unit = sums?.data?.unit;
      for (const canvas of this.querySelectorAll("canvas")) {
        const { symbol, gate } = canvas.dataset, values = this.vector(symbol);
        paint(canvas, values, columnsFor(values.length), gate);
        const ring = canvas.nextElementSibling;
        ring.hidden = symbol === "x" || !(unit < values.length);
        ring.style.left = `${(100 * ((unit % canvas.width) + 0.5)) / canvas.width}%`;
        ring.style.top = `${(100 * (Math.floor(unit / canvas.width) + 0.5)) / canvas.height}%`;
      }
      const tape = this.querySelector(".tape"), tokens = [...tape.querySelectorAll("[data-place]")];
      tokens.forEach((token, at) => (token.ariaCurrent = at === place ? "step" : null));
      tape.scrollLeft = tokens[place].offsetLeft - tape.clientWidth / 2;
      this.querySelector(".reading").replaceChildren(tokens[place].cloneNode(true));
      const bars = this.data.guesses[place].map(([token, chance, percent, isTrue]) => {
        const bar = make("p", { className: isTrue ? "true" : "" }, make("span", {}, token), make("b", {}, percent));
        bar.style.setProperty("--share", chance);
        return bar;
      });
      for (const list of this.querySelectorAll(".guesses div")) list.replaceChildren(...bars.map((bar) => bar.cloneNode(true)));
      for (const number of sums?.data ? sums.querySelectorAll("[data-number]") : []) {
        number.textContent = sums.data.numbers[number.dataset.number][place] ?? "";
        const sign = number.parentElement.previousElementSibling?.lastChild; // a minus needs no plus before it
        if (sign?.textContent === "+") sign.style.visibility = number.textContent.startsWith("−") ? "hidden" : "";
      }
    }
  });

  // A strip folds its vector into rows of nearly square cells, and fills its last row if it can.
  const columnsFor = (count) => {
    const ideal = Math.sqrt(count / 3.7), rows = Math.max(1, Math.round(ideal));
    const even = [0, -1, 1, -2, 2].map((more) => rows + more).find((each) => count % each === 0 && Math.abs(each - ideal) < ideal / 2);
    return Math.ceil(count / (even ?? rows));
  };

  customElements.define("inside-sums", class extends Drawn {
    start() {
      this.draw();
    }

    draw() {
      shown("inside-step")?.draw();
    }
  });

  // Pointing at an equation lights its part of the diagram, and the other way round.
  for (const type of ["pointerover", "focusin"]) {
    addEventListener(type, ({ target }) => {
      const stage = textgen.current === "inside" && shown(".stepping");
      if (!stage) return;
      const source = target.closest?.("[data-lights], .strip, .guesses");
      const isInput = source?.querySelector('[data-symbol$="-"], [data-symbol="x"]');
      const lit = isInput ? undefined : (source?.dataset.lights ?? source?.dataset.part.split(" ")[0]);
      for (const part of stage.querySelectorAll("[data-part]")) part.classList.toggle("unlit", !!lit && !part.dataset.part.split(" ").includes(lit));
      for (const equation of stage.querySelectorAll("[data-lights]")) equation.classList.toggle("lit", equation.dataset.lights === lit);
    });
  }

  addEventListener("keydown", (event) => {
    const step = textgen.current === "inside" && shown("inside-step");
    const typing = event.target.closest?.("textarea, select, input[type=text]");
    if (!step?.offsetParent || typing || event.altKey || event.ctrlKey || event.metaKey) return;
    const to = { ArrowLeft: step.place - 1, ArrowRight: step.place + 1, Home: 0, End: step.last }[event.key];
    if (to !== undefined) play(false), step.go(to);
    else if (event.key === " " && !event.target.closest?.("button:not([aria-selected=true]), summary")) step.toggle();
    else return;
    event.preventDefault();
    event.stopPropagation();
  }, true);

  // On a narrow screen the map of tokens scrolls. This element, after it, brings the chosen token into sight.
  customElements.define("centre-map", class extends HTMLElement {
    connectedCallback() {
      const map = this.parentElement.querySelector(".token-map");
      queueMicrotask(() => (map.scrollLeft = map.querySelector(".chosen")?.getAttribute("x") - map.clientWidth / 2));
    }
  });

  // Once a text is read, the arrow keys should move through it, not through the box.
  addEventListener("click", ({ target }) => target.id === "look" && document.activeElement.blur());

  // When another tab sends a text here, the view must be one that shows it.
  addEventListener("textgen-set", ({ target, detail }) => {
    if (target.id === "inside" && detail.text && tab().value("mode") === "words") tab().set({ mode: "step" });
  });

  // Units: the text, in which the user can mark spans, and the heat map.

  customElements.define("inside-unit", class extends Drawn {
    start({ heat, order }) {
      const canvas = this.querySelector("canvas"), tokens = [...this.querySelectorAll("[data-place]")];
      Object.assign(this, { canvas, tokens, values: unpacked(heat) });
      canvas.style.height = `${ROW_PIXELS * order.length}px`;
      const point = (place) => tokens.forEach((token, at) => token.classList.toggle("pointed", at === place));
      canvas.onpointermove = (event) => {
        const [column, row] = pointed(event);
        point(column);
        tell(event, `${this.data.unit} ${order[row]} · ${tokens[column].textContent}`);
      };
      canvas.onpointerleave = () => point(null);
      canvas.onclick = (event) => this.closest(".stale") || tab().set({ unit: String(order[pointed(event)[1]]) });
      this.onpointerdown = (event) => this.mark(event);
      this.draw();
    }

    // A drag marks the tokens that it passes, or unmarks them if it starts on a marked one.
    mark(down) {
      const placeOf = ({ target }) => Number(target.closest?.("[data-place]")?.dataset.place ?? NaN);
      const first = placeOf(down), before = this.tokens.map((token) => token.hasAttribute("data-marked"));
      if (isNaN(first) || down.button || this.closest(".stale")) return;
      const reach = (last) => this.tokens.forEach((token, at) => {
        token.toggleAttribute("data-marked", (at - first) * (at - last) <= 0 ? !before[first] : before[at]);
      });
      const dragging = new AbortController(), { signal } = dragging;
      reach(first);
      addEventListener("pointermove", (event) => isNaN(placeOf(event)) || reach(placeOf(event)), { signal });
      addEventListener("pointercancel", () => (dragging.abort(), reach(NaN)), { signal });
      addEventListener("pointerup", () => {
        dragging.abort();
        const marks = [...this.querySelectorAll("[data-marked]")].map((token) => Number(token.dataset.place));
        tab().set({ marks, pattern: "marked", unit: null, symbol: null });
      }, { signal });
    }

    draw() {
      if (this.data) paint(this.canvas, this.values, this.tokens.length, this.data.gate);
    }
  });
}
