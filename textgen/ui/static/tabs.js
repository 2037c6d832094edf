// Runs a tab that wiring.py describes. The tab's state is `chosen`: the fields that the user has set.
// Controls show that state, and each view remembers the values that it was drawn from.
textgen.Tab = class {
  constructor(description) {
    const element = textgen.make("div", { id: description.name });
    Object.assign(this, description, { element, automatic: {}, views: new WeakMap() });
    this.chosen = textgen.stored("sessionStorage", this.name, {});
    this.recall();
    element.innerHTML = `<form class="tab" novalidate>${this.layout}</form>`;
    element.addEventListener("submit", (event) => event.preventDefault());
    element.addEventListener("input", ({ target }) => this.edited(target, false));
    element.addEventListener("change", ({ target }) => this.edited(target, !target.dataset.enter));
    element.addEventListener("click", (event) => this.clicked(event));
    element.addEventListener("keydown", (event) => this.pressed(event));
    element.addEventListener("focusout", () => setTimeout(() => this.fill()));
    element.addEventListener("toggle", () => this.update(), true);
    document.addEventListener("visibilitychange", () => this.update());
    addEventListener("storage", () => (this.recall(), this.update()));
    new ResizeObserver(() => (element.offsetParent && textgen.opened(this.name), this.update())).observe(element);
    this.update();
  }

  // Fields

  static within = (name, families) => families.some((each) => name === each || name.startsWith(`${each}.`));

  // A member of a family, such as `rate.1`, follows `rate` until it has a value of its own.
  value(name) {
    const family = name.includes(".") ? this.value(name.split(".")[0]) : "";
    return this.chosen[name] ?? this.automatic[name] ?? this.defaults[name] ?? family;
  }

  pick(families) {
    return Object.fromEntries(Object.entries(this.chosen).filter(([name]) => textgen.Tab.within(name, families)).sort());
  }

  unset(families) {
    for (const name in this.pick(families)) delete this.chosen[name];
  }

  // Lasting fields are shared by all of this browser's tabs.
  recall() {
    this.unset(this.lasting);
    Object.assign(this.chosen, textgen.stored("localStorage", this.name, {}));
  }

  // `settled` is false while the user is still typing or dragging.
  set(values, settled = true) {
    const same = (a, b) => JSON.stringify(a) === JSON.stringify(b);
    for (const [name, value] of Object.entries(values)) {
      if (!same(value ?? this.defaults[name], this.chosen[name] ?? this.defaults[name])) this.unset(this.resets[name] ?? []);
    }
    for (const [name, value] of Object.entries(values)) {
      if (value === null) this.unset([name]);
      else if (same(value, this.defaults[name]) && !(name in this.automatic)) delete this.chosen[name];
      else this.chosen[name] = value;
    }
    textgen.store("sessionStorage", this.name, this.chosen);
    const lasts = Object.keys(values).some((name) => textgen.Tab.within(name, this.lasting));
    if (lasts && !textgen.store("localStorage", this.name, this.pick(this.lasting))) textgen.say("problem", textgen.words.full);
    for (const view of this.allViews()) {
      const follows = view.when === "typing" || (view.when === "chosen" && settled);
      if (follows && view.asked !== this.key(view)) view.due = true;
    }
    this.update();
    this.element.dispatchEvent(new CustomEvent("textgen-set", { detail: values, bubbles: true }));
  }

  edited(control, settled) {
    const { name, type, value, checked, dataset } = control;
    if (type === "file") return settled && this.upload(control);
    if (!name) return;
    if (type === "checkbox" && control.hasAttribute("value")) {
      const others = [...this.value(name)].filter((each) => each !== value);
      this.set({ [name]: checked ? [...others, value].sort() : others }, settled);
    } else if (type === "checkbox") this.set({ [name]: checked }, settled);
    else this.set({ [name]: settled && type === "text" && !value.trim() ? null : value }, settled);
    if (settled && dataset.do) this.act(dataset.do, {});
  }

  pressed(event) {
    // Enter that confirms an input method's composition must not submit.
    if (event.key !== "Enter" || event.shiftKey || event.isComposing || event.keyCode === 229) return;
    const button = document.getElementById(event.target.dataset.enter);
    if (button) event.preventDefault(), button.click();
  }

  clicked(event) {
    if (event.target.closest("label .term")) return event.preventDefault(); // a tap asks for the explanation
    const source = event.target.closest("[data-effect], a[href]");
    if (source?.closest(".stale, [aria-disabled=true]")) event.preventDefault();
    else if (source?.dataset.effect) this.apply(JSON.parse(source.dataset.effect), source);
  }

  // Make the controls show the fields, and name those that are set inside a fold.
  fill() {
    for (const part of this.element.querySelectorAll("[data-if]")) {
      const [name, values, wanted] = JSON.parse(part.dataset.if);
      part.hidden = values.includes(this.value(name)) !== wanted;
    }
    const hidden = new Map();
    for (const control of this.element.querySelectorAll("[name]")) {
      const { name, type } = control, value = this.value(name);
      // Of the radios with one name only one can be on, so it must be one that shows.
      if (type === "radio") control.checked = control.value === String(value) && !control.closest(".optional[hidden]");
      else if (type === "checkbox") control.checked = Array.isArray(value) ? value.includes(control.value) : !!value;
      else if (type !== "text" || control !== document.activeElement || name in this.chosen) {
        if (control.value !== String(value)) this.rewrite(control, value);
      }
      control.classList.toggle("automatic", !(name in this.chosen) && name in this.automatic);
      const label = control.closest(".tucked label")?.querySelector(".label")?.textContent;
      if (!label || !(name in this.chosen)) continue;
      const shown = type === "checkbox" ? (value ? "✓" : "✗") : (control.selectedOptions?.[0]?.text ?? value);
      hidden.set(name, `${label.replace(/\s*[(（].*/, "")}: ${shown}`);
    }
    const chips = [...hidden].map(([name, text]) => {
      const chip = textgen.make("button", { className: "button chip", type: "button", title: textgen.words.clear }, text);
      chip.dataset.effect = JSON.stringify({ set: { [name]: null } });
      return chip.outerHTML;
    });
    for (const place of this.element.querySelectorAll(".changed")) textgen.morph(place, chips.join(""));
  }

  // Whoever has selected all of a text is about to type over it, and so over the one that takes its place.
  rewrite(control, value) {
    const selected = control === document.activeElement && control.selectionEnd - control.selectionStart === control.value.length;
    control.value = value;
    if (selected) control.select?.();
  }

  // Effects

  apply(effect, source) {
    if (effect.confirm && !confirm(effect.confirm)) return;
    if (source) textgen.say();
    if (effect.automatic) Object.assign(this.automatic, effect.automatic);
    const target = textgen.tabs[effect.tab] ?? this;
    for (const view of target.allViews()) view.due ||= effect.ask?.includes(view.name);
    const rolled = effect.roll && { [effect.roll]: 1 + Math.floor(Math.random() * 99999) };
    if (effect.set || rolled) target.set({ ...effect.set, ...rolled });
    else if (effect.ask) target.update();
    for (const tab of effect.everywhere ? Object.values(textgen.tabs) : []) {
      if (Object.keys(effect.everywhere).every((name) => name in tab.defaults)) tab.set(effect.everywhere);
    }
    if (effect.tab) textgen.open(effect.tab), scrollTo(0, 0);
    if (effect.do) this.act(effect.do, effect.given, source);
    if (effect.save) textgen.save(...effect.save);
    if (effect.message) textgen.say("message", effect.message);
    if (effect.keep) this.keep(effect.keep);
  }

  keep(entry) {
    if (!textgen.report.add(entry)) return textgen.say("problem", textgen.words.full);
    const said = textgen.words.kept.replace("$count", textgen.report.entries().length);
    textgen.say("message", said.replace("$title", () => entry.title));
  }

  act(name, given, source) {
    const holder = textgen.toasts.appendChild(textgen.make("div", {}));
    const end = () => (holder.remove(), source?.removeAttribute("aria-disabled"));
    const wait = (text, share) =>
      textgen.notify(holder, textgen.notice("waiting", text, share, textgen.words.stop, () => (stop(), end())));
    source?.setAttribute("aria-disabled", true); // `disabled` would take the focus from it
    wait(textgen.words.working);
    const stop = textgen.call(this.name, name, { ...this.pick(this.methods[name].reads), ...given }, (reply) => {
      if (!reply.more) end();
      else if (reply.wait) wait(reply.wait, reply.share);
      if (reply.problem) textgen.say("problem", reply.problem);
      this.apply(reply);
    });
  }

  async upload(control) {
    const chosen = [...control.files], files = [];
    control.value = "";
    if (chosen.reduce((sum, file) => sum + file.size, 0) > textgen.most.bytes) return textgen.say("problem", textgen.words.large);
    textgen.say("waiting", textgen.words.uploading);
    try {
      for (const file of chosen) files.push({ name: file.name, upload: (await textgen.upload(file)).path });
    } catch {
      return textgen.say("problem", textgen.words.lost);
    }
    textgen.say();
    if (files.length) this.act(control.dataset.do, { files });
  }

  // Views

  allViews() {
    return [...this.element.querySelectorAll("[data-view]")].map((slot) => {
      const name = slot.dataset.view, wiring = this.methods[name];
      if (!this.views.has(slot)) this.views.set(slot, { ...wiring, name, slot, due: wiring.when !== "asked" });
      return this.views.get(slot);
    });
  }

  key(view) {
    return JSON.stringify({ ...this.pick(view.reads), ...JSON.parse(view.slot.dataset.given) });
  }

  // Dim each view that no longer answers the fields, and ask for those that are due and in sight.
  update() {
    this.fill();
    for (const view of this.allViews()) {
      view.slot.classList.toggle("stale", view.drawn !== undefined && view.drawn !== this.key(view));
      const onOpenTab = textgen.current === this.name && !document.hidden;
      const shown = !!view.slot.offsetParent && !view.slot.closest("details:not([open])");
      // A menu that is out of sight still gives its choice a name, beside the main button.
      const inSight = onOpenTab && (shown || (view.slot.matches(".tucked .menu") && this.key(view) !== "{}"));
      view.due ||= view.live && inSight && !view.inSight;
      view.inSight = inSight;
      // A refresh, or a keystroke, waits for the request that is out; on a slow server none would ever end.
      const waits = view.stop && (view.when === "typing" || (view.live && view.asked === this.key(view)));
      if (view.due && inSight && !waits) this.ask(view);
    }
  }

  ask(view) {
    const { words } = textgen, key = this.key(view), [content, holder] = view.slot.children;
    const retry = () => ((view.due = true), this.update());
    const fail = (kind, text, mayPass = true) => {
      Object.assign(view, { stop: null, drawn: null });
      view.slot.ariaBusy = false;
      textgen.notify(holder, textgen.notice(kind, text, 0, mayPass && words.again, retry));
      this.update();
    };
    const wait = (text, share) =>
      textgen.notify(holder, textgen.notice("waiting", text, share, words.stop, () => (view.stop(), fail("message", words.stopped))));
    const refreshing = view.asked === key && (view.live || view.timer);
    view.stop?.();
    clearTimeout(view.timer);
    Object.assign(view, { due: false, asked: key, timer: null });
    if (!refreshing) wait(words.working);
    view.slot.ariaBusy = !refreshing;
    view.stop = textgen.call(this.name, view.name, JSON.parse(key), (reply) => {
      if ("html" in reply) (view.drawn = key), textgen.morph(content, reply.html);
      if (reply.wait && reply.more) wait(reply.wait, reply.share);
      else if (!reply.more || "html" in reply) textgen.notify(holder);
      if (!reply.more) (view.stop = null), (view.slot.ariaBusy = false);
      const again = reply.lost && view.live ? 2 : reply.again;
      if (again) view.timer = setTimeout(retry, 1000 * again);
      if (reply.problem) {
        fail("problem", reply.problem, !!(reply.lost || reply.passing));
        const { top, bottom } = holder.getBoundingClientRect();
        if (!refreshing && (top < 0 || bottom > innerHeight)) textgen.say("problem", reply.problem);
      }
      if (key === this.key(view)) this.apply(reply);
      this.update();
    });
  }
};

// Make `old` hold `html` by changing only what differs, so that focus, scrolling and open folds survive.
// The nth child of a kind becomes the new nth child of that kind, whatever has come or gone beside it.
// What belongs to one thing in a list, such as a run's row, has a `data-key`, and never becomes another's.
// A custom element, such as a plot, and a view inside the view look after their own children.
textgen.morph = (old, html) => {
  const kind = (node) => {
    if (node.nodeType !== Node.ELEMENT_NODE) return node.nodeName;
    const purpose = node.matches("div, details") && node.classList[0]; // other elements' classes are states
    const identity = ["id", "name", "type", "data-key", "data-view", "data-given"].map((name) => node.getAttribute(name));
    return [node.nodeName, purpose, ...identity].join();
  };
  const children = (from, to) => {
    const spare = {};
    for (const node of [...from.childNodes].reverse()) (spare[kind(node)] ??= []).push(node);
    const pairs = [...to.childNodes].map((fresh) => [spare[kind(fresh)]?.pop(), fresh]);
    for (const node of Object.values(spare).flat()) node.remove();
    let next = from.firstChild;
    for (const [node, fresh] of pairs) {
      // A move would take the focus away, so whatever has it stays, and those that it passes move later.
      if (node === next || node?.contains(document.activeElement)) next = node.nextSibling;
      else from.insertBefore(node ?? fresh.cloneNode(true), next);
      if (node?.nodeType === Node.ELEMENT_NODE) node.dataset.view || element(node, fresh);
      else if (node && node.data !== fresh.data) node.data = fresh.data;
    }
  };
  const element = (node, fresh) => {
    for (const name of node.getAttributeNames()) if (name !== "open" && !fresh.hasAttribute(name)) node.removeAttribute(name);
    for (const { name, value } of fresh.attributes) if (node.getAttribute(name) !== value) node.setAttribute(name, value);
    if (!node.nodeName.includes("-")) children(node, fresh);
  };
  children(old, textgen.make("template", { innerHTML: html }).content);
};
