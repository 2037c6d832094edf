// The frame round the tabs: the language, who the visitor is, calls to the server, messages and help.
// static/tabs.js runs the tabs themselves.
window.textgen = { tabs: {} };

// JSON in the browser's storage, which may be full or forbidden.
textgen.stored = (storage, key, otherwise) => {
  try {
    return JSON.parse(window[storage].getItem(`textgen-${key}`)) ?? otherwise;
  } catch {
    return otherwise;
  }
};
textgen.store = (storage, key, value) => {
  try {
    window[storage].setItem(`textgen-${key}`, JSON.stringify(value));
    return true;
  } catch {
    return false;
  }
};
textgen.make = (name, properties, ...children) => {
  const element = Object.assign(document.createElement(name), properties);
  element.append(...children);
  return element;
};

// The language in the address, or else the one chosen with the switch, or else the browser's.
textgen.language = (
  new URLSearchParams(location.search).get("language") ?? textgen.stored("localStorage", "language", navigator.language)
).startsWith("zh") ? "zh" : "en";
document.documentElement.lang = textgen.language;

textgen.switchLanguage = (language) => {
  const address = new URL(location);
  if (textgen.store("localStorage", "language", language)) address.searchParams.delete("language");
  else address.searchParams.set("language", language);
  history.replaceState(null, "", address);
  location.reload();
};

// The host's key is in the address's fragment, which is never sent or logged. It is read once
// and removed, so that it does not stand on the projector.
textgen.hostKey = () => {
  const key = new URLSearchParams(location.hash.slice(1)).get("key") || "";
  if (key) history.replaceState(null, "", location.pathname + location.search);
  return key;
};
textgen.token = new Promise((resolve) => (textgen.admitted = (token) => void resolve(token)));

textgen.ready = new Promise((resolve) => {
  textgen.frame = (element, languages, server, upload) => {
    const { layout, words, most, tabs } = languages[textgen.language];
    Object.assign(textgen, { server, upload, words, most });
    element.innerHTML = `<header class="frame">${layout}</header>`;
    element.querySelector("[data-language]").onclick = ({ target }) => textgen.switchLanguage(target.dataset.language);
    textgen.toasts = textgen.make("div", { className: "toasts" });
    textgen.tip = textgen.make("div", { className: "tip", role: "tooltip", hidden: true });
    element.closest(".gradio-container").append(textgen.toasts, textgen.tip);
    for (const description of tabs) textgen.tabs[description.name] = new textgen.Tab(description);
    resolve();
    textgen.token.then(() => {
      textgen.translateTabs(new Map(languages.en.tabs.map(({ title }, i) => [title, tabs[i].title])));
      const first = textgen.linkedTab ?? textgen.stored("sessionStorage", "tab", tabs[0].name);
      document.body.dataset.ready = 1;
      textgen.open(first);
      textgen.opened(first in textgen.tabs ? first : tabs[0].name);
    });
  };
});

// Gradio owns the tab bar. It calls `mount` when it first draws a tab; the open tab is the one in sight.
textgen.mount = (element, name) => textgen.ready.then(() => element.append(textgen.tabs[name].element));
textgen.translateTabs = (titles) => {
  const bar = document.querySelector("#tabs .tab-wrapper");
  const translate = () => {
    for (const label of [...bar.querySelectorAll("button")].flatMap((button) => [...button.childNodes])) {
      if ((titles.get(label.data) ?? label.data) !== label.data) label.data = titles.get(label.data);
    }
  };
  new MutationObserver(translate).observe(bar, { childList: true, characterData: true, subtree: true });
  translate();
};
textgen.tabButton = (name) => document.querySelector(`#tabs [role=tab][data-tab-id="${name}"]`);
textgen.open = (name) => textgen.tabButton(name)?.click();
textgen.opened = (name) => {
  if (name === textgen.current || !document.body.dataset.ready) return;
  textgen.current = name;
  textgen.store("sessionStorage", "tab", name);
  for (const tab of Object.values(textgen.tabs)) tab.update();
  dispatchEvent(new CustomEvent("textgen-opened", { detail: name }));
};

// Run a tab's method, and pass each reply to `receive`. Returns a function that stops it.
textgen.call = (tab, method, values, receive) => {
  let stopped = false, key;
  (async () => {
    const long = Object.values(values).some((value) => value?.length > textgen.most.characters);
    const request = { token: await textgen.token, language: textgen.language, tab, method, values };
    let reply = long ? { problem: textgen.words.long } : await textgen.server.start(request).catch(() => null);
    for (;;) {
      key = reply?.more;
      if (stopped) return key && textgen.server.stop(key);
      receive(reply ?? { problem: textgen.words.lost, lost: true });
      if (!key) return;
      reply = await textgen.server.collect(key).catch(() => null);
    }
  })();
  return () => {
    stopped = true;
    if (key) textgen.server.stop(key);
  };
};

// What a wait or a problem looks like: its words, how far it has got, and one button.
textgen.notice = (kind, text, share, label, onclick) => {
  const notice = textgen.make("div", { className: kind }, textgen.make("span", {}, text));
  if (kind === "problem") notice.role = "alert";
  if (share) notice.append(textgen.make("progress", { value: share }));
  if (label) notice.append(textgen.make("button", { className: "button small", type: "button", onclick }, label));
  return notice;
};

// Change a notice in place, so that its button can be pressed while it moves.
textgen.notify = (holder, notice) => {
  if (notice && holder.firstChild?.className === notice.className) {
    const [old, fresh] = [holder.firstChild, notice].map((each) => each.querySelector("button"));
    if (old && fresh) {
      old.onclick = fresh.onclick;
      while (old.previousSibling) old.previousSibling.remove();
      return old.before(...[...notice.children].slice(0, -1));
    }
  }
  holder.replaceChildren(...(notice ? [notice] : []));
};

// A message at the foot of the window, wherever the page is scrolled to. It replaces the last one.
textgen.say = (kind, text) => {
  textgen.said?.remove();
  if (!text) return;
  const said = (textgen.said = textgen.notice(kind, text, 0, textgen.words.close, () => said.remove()));
  textgen.toasts.append(said);
  if (kind === "message") setTimeout(() => said.remove(), 5000);
};

textgen.save = (name, content) => {
  const link = textgen.make("a", { download: name, href: URL.createObjectURL(new Blob([content])) });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 10000);
};

// The results that the user has added to their report, oldest first. See `Entry` in wiring.py.
textgen.report = {
  entries: () => textgen.stored("localStorage", "report", []),
  write(entries) {
    const written = textgen.store("localStorage", "report", entries);
    dispatchEvent(new Event("textgen-report"));
    return written;
  },
  add(entry) {
    const others = this.entries().filter((each) => each.html !== entry.html || each.title !== entry.title);
    return this.write([...others, { ...entry, id: `${Date.now()}-${others.length}`, time: Date.now() }]);
  },
  remove(id) {
    this.write(this.entries().filter((each) => each.id !== id));
  },
};

// Whatever has `data-help` explains itself when it is pointed at, tapped or tabbed to.
for (const type of ["pointerover", "focusin", "click", "scroll"]) {
  addEventListener(type, ({ target }) => {
    const { tip } = textgen, source = target.closest?.("[data-help]");
    if (!tip) return;
    tip.hidden = !source;
    if (!source) return;
    tip.textContent = source.dataset.help || textgen.tabs[textgen.current]?.about;
    const { left, top, bottom } = source.getBoundingClientRect();
    tip.style.left = "0";
    tip.style.left = `${Math.max(8, Math.min(left, innerWidth - tip.offsetWidth - 8))}px`;
    tip.style.top = `${bottom + tip.offsetHeight + 12 > innerHeight ? top - tip.offsetHeight - 6 : bottom + 6}px`;
  }, true);
}
