// The Lab tab in the browser: links to a question, and the report. Answers and the name stay here.
{
  // Version 0.1 kept each answer as plain text, under a key of its own.
  try {
    for (let question = 1; question <= 10; question++) {
      const key = `textgen-answer-${question}`, answer = localStorage.getItem(key);
      const kept = { [`answer.${question}`]: answer, ...textgen.stored("localStorage", "lab", {}) };
      if (answer && textgen.store("localStorage", "lab", kept)) localStorage.removeItem(key);
    }
  } catch {} // storage is forbidden, so it holds no answers

  const linked = new URLSearchParams(location.search).get("question");
  if (/^([1-9]|10)$/.test(linked)) {
    textgen.linkedTab = "lab";
    textgen.ready.then(() => textgen.tabs.lab.set({ question: linked }));
  }

  // The address names the question while it is in sight.
  const nameQuestion = () => {
    if (!textgen.current) return;
    const address = new URL(location), question = textgen.tabs.lab.value("question");
    if (textgen.current === "lab" && question !== "report") address.searchParams.set("question", question);
    else address.searchParams.delete("question");
    if (address.href !== location.href) history.replaceState(null, "", address);
  };
  for (const type of ["textgen-opened", "textgen-set"]) addEventListener(type, nameQuestion);

  // Another browser tab may have changed a question's text, models or runs: draw those afresh.
  addEventListener("storage", ({ key }) => key === "textgen-lab" && setTimeout(() => textgen.tabs.lab.set({})));

  // The server's document, with its blanks filled in and each plot turned into a picture.
  const completed = async (html, lab, words) => {
    const file = new DOMParser().parseFromString(html, "text/html"), student = lab.value("student").trim();
    file.title += ` · ${student}`;
    file.getElementById("student").textContent = student;
    file.getElementById("date").textContent = new Date().toLocaleDateString(textgen.language, { dateStyle: "long" });
    const summary = file.querySelectorAll("nav tbody tr"), methods = file.getElementById("methods");
    file.querySelectorAll(".question").forEach((question, i) => {
      const answer = lab.value(`answer.${i + 1}`).trim();
      if (answer) question.querySelector("blockquote").textContent = answer;
      [answer, question.querySelector(".badge.own"), question.querySelector(".typed")].forEach((present, column) => {
        summary[i].cells[column + 1].textContent = present ? "✓" : "–";
      });
      // Methods go to the appendix. Views of one experiment give its text, method and settings once.
      const said = new Set();
      methods.append(textgen.make("h3", {}, question.querySelector("h2").textContent));
      for (const line of question.querySelectorAll(".quoted, .method .stack > *")) {
        if (said.has(line.textContent)) line.remove();
        else if (!line.matches(".quoted")) methods.append(line);
        said.add(line.textContent);
      }
    });
    const added = file.getElementById("added"), entries = textgen.report.entries();
    for (const { kind, title, html, settings } of entries) {
      const entry = added.appendChild(textgen.make("div", { className: "entry" }));
      entry.append(textgen.make("h3", {}, `${words.kinds[kind]} · ${title}`));
      entry.insertAdjacentHTML("beforeend", html);
      entry.append(textgen.make("p", { className: "note" }, settings.map((pair) => pair.join(": ")).join(" · ")));
    }
    file.getElementById("count").textContent = `(${entries.length})`;
    if (!entries.length) added.remove();
    for (const plot of file.querySelectorAll("text-plot")) {
      const width = plot.closest(".picture") ? 600 : 1000;
      const address = await textgen.picture(JSON.parse(plot.getAttribute("figure")), "svg", width, 380);
      plot.outerHTML = decodeURIComponent(address.slice(address.indexOf(",") + 1));
    }
    return file;
  };

  // What the report will hold, and the saving of it.
  customElements.define("lab-report", class extends HTMLElement {
    connectedCallback() {
      if (this.words) return;
      this.words = JSON.parse(this.getAttribute("words"));
      [this.notice, this.contents] = [0, 1].map(() => this.appendChild(textgen.make("div", { className: "stack" })));
      this.button = this.closest("form").querySelector("#save-report");
      this.button.onclick = () => this.save();
      for (const type of ["textgen-report", "textgen-opened", "storage"]) addEventListener(type, () => setTimeout(() => this.draw()));
      addEventListener("textgen-set", ({ detail }) => {
        if (detail.answer === null) textgen.report.write([]); // starting afresh
        else if (!("student" in detail)) this.draw();
      });
      this.draw();
    }

    draw() {
      const { make, tabs: { lab } } = textgen, { words } = this;
      const button = (label, style, onclick) => make("button", { className: `button ${style}`, type: "button", onclick }, label);
      const numbers = Array.from({ length: 10 }, (_, i) => String(i + 1));
      const missing = numbers.filter((number) => !lab.value(`answer.${number}`).trim());
      for (const option of lab.element.querySelectorAll("[name=question]")) {
        option.parentElement.classList.toggle("answered", numbers.includes(option.value) && !missing.includes(option.value));
      }
      const entries = textgen.report.entries().map(({ id, kind, title, settings }) =>
        make("div", { className: "row entry" },
          make("b", {}, `${words.kinds[kind]} · ${title}`),
          make("span", { className: "note" }, settings.map((pair) => pair.join(": ")).join(" · ")),
          button(words.remove, "small", () => textgen.report.remove(id))));
      this.contents.replaceChildren(
        make("div", { className: "chips" },
          words.answered.replace("#", 10 - missing.length) + (missing.length ? ` ${words.missing}` : ""),
          ...missing.map((question) => button(question, "chip", () => lab.set({ question })))),
        make("h3", {}, words.added),
        ...(entries.length ? entries : [make("p", { className: "note" }, words.none)]),
      );
    }

    save() {
      const { lab } = textgen.tabs, { words } = this, student = lab.value("student").trim();
      let stopped = false;
      const end = (kind, text) => {
        this.button.disabled = false;
        textgen.notify(this.notice, text && textgen.notice(kind, text));
      };
      if (!student) return end("problem", words.nameless), lab.element.querySelector("[name=student]").focus();
      const wait = (text, share) =>
        textgen.notify(this.notice, textgen.notice("waiting", text, share, textgen.words.stop, () => ((stopped = true), stop(), end())));
      this.button.disabled = true;
      wait(textgen.words.working);
      const stop = textgen.call("lab", "report", lab.pick(lab.methods.report.reads), async (reply) => {
        if (reply.problem) return end("problem", reply.problem);
        if (!reply.html) return reply.wait && wait(reply.wait, reply.share);
        wait(textgen.words.working, 1);
        const file = await completed(reply.html, lab, words).catch(() => null);
        if (stopped) return;
        if (!file) return end("problem", textgen.words.lost);
        const text = `<!doctype html>\n${file.documentElement.outerHTML}`;
        if (new Blob([text]).size > this.getAttribute("most")) return end("problem", words.large);
        textgen.save(`lab-report-${student.replace(/[^\p{L}\p{M}\p{N}]+/gu, "-")}.html`, text);
        const flawed = [...file.querySelectorAll(".question:has(.problem) [data-answer]")].map((each) => each.dataset.answer);
        if (flawed.length) end("problem", `${words.flawed} ${flawed.join(", ")}`);
        else end("message", words.saved);
      });
    }
  });
}
