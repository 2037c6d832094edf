// In a notebook or on a Space the page is a frame in another site, and a browser that blocks third-party
// cookies then forbids its storage. Gradio would never finish loading. So the visitor's token, and nothing
// else, is kept in the frame's name, which outlasts a reload of the frame.
try {
  window.localStorage;
} catch (forbidden) {
  const value = {
    getItem: (key) => (key === "textgen" && window.name.startsWith("textgen:") ? window.name.slice(8) : null),
    setItem: (key, token) => {
      if (key !== "textgen") throw forbidden;
      window.name = `textgen:${token}`;
    },
    removeItem: () => {},
  };
  Object.defineProperty(window, "localStorage", { value });
}
