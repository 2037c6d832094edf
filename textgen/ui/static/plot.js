// One plot component for the whole page. It redraws in place, so zoom and legend choices survive.
textgen.loadPlotly = () =>
  (textgen.plotly ??= new Promise((loaded) => {
    const script = Object.assign(document.createElement("script"), { src: "/plotly.min.js" });
    script.onload = () => loaded(window.Plotly);
    document.head.append(script);
  }));

textgen.plot = ({ element, props, watch }) => {
  let axis = 0; // 0: x as given; 1: each trace's `seconds`

  async function draw() {
    const Plotly = await textgen.loadPlotly();
    const div = element.querySelector(".plot");
    if (!props.value || !div?.offsetWidth) return;
    const { data, layout, axes } = JSON.parse(JSON.stringify(props.value));
    if (axes) {
      if (axis) data.forEach((trace) => (trace.x = trace.seconds));
      layout.xaxis.title = { text: "" }; // the switch names it
      layout.xaxis.uirevision = layout.yaxis.uirevision = layout.uirevision + axis;
      drawSwitch(axes);
    }
    const grid = "rgba(128,128,128,0.22)";
    for (const name of ["xaxis", "yaxis"]) {
      layout[name] = { gridcolor: grid, zerolinecolor: grid, automargin: true, ...layout[name] };
      layout[name].title = { ...layout[name].title, font: { size: 16 }, standoff: 8 };
    }
    const { color, fontFamily } = getComputedStyle(div);
    const look = {
      font: { size: 16, color, family: fontFamily },
      paper_bgcolor: "rgba(0,0,0,0)",
      plot_bgcolor: "rgba(0,0,0,0)",
      margin: { l: 60, r: 16, t: 8, b: axes ? 28 : 44 },
      legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", traceorder: "normal" },
    };
    await Plotly.react(div, data, { ...look, ...layout }, { displayModeBar: false, responsive: true });
  }

  function drawSwitch(names) {
    const holder = element.querySelector(".axes");
    if (!holder.children.length) {
      names.forEach((name, index) => {
        const onclick = () => ((axis = index), draw());
        holder.append(Object.assign(document.createElement("button"), { textContent: name, onclick }));
      });
    }
    [...holder.children].forEach((button, index) => button.setAttribute("aria-pressed", index === axis));
  }

  watch("value", draw);
  new ResizeObserver(draw).observe(element); // also when its tab or fold opens
  new MutationObserver(draw).observe(document.body, { attributeFilter: ["class"] }); // light or dark
};
