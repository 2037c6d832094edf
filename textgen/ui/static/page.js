// What the page does in the browser, apart from plotting.
window.textgen = {
  // The host's key is in the address's fragment, which is never sent or logged. It is read once
  // and removed, so that it does not stand on the projector.
  hostKey() {
    const key = new URLSearchParams(location.hash.slice(1)).get("key") || "";
    if (key) history.replaceState(null, "", location.pathname + location.search);
    return key;
  },

  // Each language has a page of its own: the one chosen with the switch, or else the browser's.
  followLanguage() {
    const wanted = localStorage.getItem("textgen-language") || navigator.language;
    const path = wanted.startsWith("zh") ? "/zh" : "/";
    if (location.pathname.replace(/(.)\/$/, "$1") !== path) location.replace(path + location.search + location.hash);
    else document.documentElement.lang = path === "/" ? "en" : "zh";
  },

  // The models, the text and the tab to turn to.
  toScore(models, card) {
    const parts = new DOMParser().parseFromString(card, "text/html").querySelectorAll(".prompt, .continuation");
    return [models, [...parts].map((part) => part.textContent).join(""), { __type__: "update", selected: "perplexity" }];
  },

  type(id, change) {
    const box = document.querySelector(`#${id} textarea, #${id} input`);
    box.value = change(box.value);
    box.dispatchEvent(new Event("input", { bubbles: true }));
  },

  save(name, text) {
    const link = Object.assign(document.createElement("a"), { download: name });
    link.href = URL.createObjectURL(new Blob([text]));
    link.click();
    setTimeout(() => URL.revokeObjectURL(link.href), 10000);
  },

  // Buttons inside server-made markup say what they do in data attributes.
  clicks({ element, watch, trigger }) {
    element.addEventListener("click", (event) => {
      const { fill, append, save, column, language, text } = event.target.closest("button, [data-fill]")?.dataset ?? {};
      if (fill) textgen.type(fill, () => text);
      if (append) textgen.type(append, (typed) => typed + text);
      if (language) localStorage.setItem("textgen-language", language), textgen.followLanguage();
      if (save) textgen.save(save, text);
      if (column !== undefined) (textgen.column = column), trigger("select");
      if (fill) setTimeout(() => trigger("select"));
    });
    watch("value", () => {
      const now = element.querySelector("[data-now]")?.dataset;
      if (now) textgen.save(now.save, now.text);
    });
  },
};

textgen.followLanguage();

// Enter that confirms an input method's composition must not submit.
for (const type of ["keydown", "keypress"]) {
  addEventListener(type, (event) => (event.isComposing || event.keyCode === 229) && event.stopPropagation(), true);
}
