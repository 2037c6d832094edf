// <text-plot figure="{...}"> draws a plotly figure. It redraws in place, so zoom and legend choices
// survive, and it follows the page's width and its light or dark colours.
textgen.loadPlotly = () =>
  (textgen.plotly ??= new Promise((loaded) => {
    const script = textgen.make("script", { src: "plotly.min.js", onload: () => loaded(window.Plotly) });
    document.head.append(script);
  }));

// The figure as it is drawn, in this ink, at this width. On a dark page the curves are lightened.
textgen.styled = (figure, { ink = "#222", dark = false, width = 900, touch = false } = {}) => {
  const lighter = (hex) => `rgb(${hex.match(/\w\w/g).map((pair) => Math.round(0.7 * parseInt(pair, 16) + 76))})`;
  const lighten = (key, value) => (dark && key === "color" && /^#\w{6}$/.test(value) ? lighter(value) : value);
  const { data, layout } = JSON.parse(JSON.stringify(figure), lighten);
  const grid = "rgba(128,128,128,0.22)", size = width < 500 ? 13 : 16;
  for (const name of new Set(["xaxis", "yaxis", ...Object.keys(layout).filter((key) => /^[xy]axis/.test(key))])) {
    layout[name] = { gridcolor: grid, zerolinecolor: grid, automargin: true, fixedrange: touch, ...layout[name] };
    layout[name].title = { font: { size }, standoff: 8, ...layout[name].title };
  }
  const look = {
    font: { size, color: ink, family: "system-ui, sans-serif" },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    margin: { l: 44, r: 12, t: 8, b: 40 },
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", traceorder: "normal" },
    ...(touch && { dragmode: false }), // a swipe scrolls the page
  };
  return { data, layout: { ...look, ...layout } };
};

// A figure as the address of a picture, in black on white: "png" or "svg".
textgen.picture = async (figure, format, width = 1000, height = 520) => {
  const { data, layout } = textgen.styled(figure);
  const white = { data, layout: { ...layout, paper_bgcolor: "#fff" } };
  return (await textgen.loadPlotly()).toImage(white, { format, width, height, scale: format === "png" ? 2 : 1 });
};

customElements.define("text-plot", class extends HTMLElement {
  static observedAttributes = ["figure"];

  get figure() {
    return JSON.parse(this.getAttribute("figure"));
  }

  connectedCallback() {
    this.canvas ??= this.appendChild(textgen.make("div", { className: "plot" }));
    this.watchers = [new ResizeObserver(() => this.draw()), new MutationObserver(() => this.draw())];
    this.watchers[0].observe(this); // also when its tab or fold opens
    this.watchers[1].observe(document.body, { attributeFilter: ["class"] }); // light or dark
  }

  disconnectedCallback() {
    this.watchers.forEach((watcher) => watcher.disconnect());
    textgen.plotly?.then((Plotly) => this.isConnected || Plotly.purge(this.canvas));
  }

  attributeChangedCallback() {
    if (this.canvas) this.draw();
  }

  async draw() {
    if (!this.offsetWidth) return;
    const Plotly = await textgen.loadPlotly();
    const { offsetWidth: width, offsetHeight: height } = this;
    if (!width) return;
    const { data, layout } = textgen.styled(this.figure, {
      ink: getComputedStyle(this).getPropertyValue("--ink"), // `color` may still be fading
      dark: document.body.classList.contains("dark"),
      touch: matchMedia("(pointer: coarse)").matches,
      width,
    });
    await Plotly.react(this.canvas, data, { ...layout, width, height }, { displayModeBar: false, showTips: false });
  }
});

// A button with `data-picture="name.png"` saves the plot of its view.
addEventListener("click", async ({ target }) => {
  const name = target.dataset?.picture, plot = name && target.closest(".view:not(.stale)")?.querySelector("text-plot");
  if (plot) textgen.make("a", { download: name, href: await textgen.picture(plot.figure, "png") }).click();
});
