// The Lab tab in the browser: links to a question, typed answers, and the exported file.
textgen.linkedQuestion = () => {
  const number = new URLSearchParams(location.search).get("question");
  return /^([1-9]|10)$/.test(number) ? [number, { __type__: "update", selected: "lab" }] : ["1", { __type__: "update" }];
};

// The address names the question while the Lab is open, and each question keeps its own answer.
textgen.turnTo = (number) => {
  textgen.question = number;
  textgen.type("lab-answer", () => localStorage.getItem(`textgen-answer-${number}`) ?? "");
  textgen.nameQuestion();
};
textgen.nameQuestion = () => {
  const address = new URL(location);
  if (document.querySelector("#lab-heading")?.offsetWidth) address.searchParams.set("question", textgen.question ?? 1);
  else address.searchParams.delete("question");
  history.replaceState(null, "", address);
};
addEventListener("input", ({ target }) => {
  if (target.closest("#lab-answer")) localStorage.setItem(`textgen-answer-${textgen.question}`, target.value);
});

// One HTML file that needs nothing else: what the tab shows, with the plot as an embedded SVG.
textgen.exportLab = async () => {
  const file = document.implementation.createHTMLDocument(document.querySelector("#lab-heading h2").textContent);
  const add = (name, properties) => file.body.appendChild(Object.assign(file.createElement(name), properties));
  const copy = (selector) => document.querySelectorAll(selector).forEach((part) => file.body.append(part.cloneNode(true)));
  const shown = (selector) => [...document.querySelectorAll(selector)].find((part) => part.offsetWidth);

  file.head.insertAdjacentHTML("afterbegin", '<meta charset="utf-8">');
  add("style", {
    textContent: `body { font: 16px/1.5 system-ui, sans-serif; max-width: 900px; margin: 2em auto; padding: 0 1em }
      img { max-width: 100% } table { border-collapse: collapse; margin: 1em 0 } .command { display: block }
      th, td { padding: 3px 16px 3px 0; text-align: left; border-bottom: 1px solid #ccc } .note { color: #555 }
      .chipped code { display: inline-block; margin: 2px; padding: 0 5px; background: #eee }
      .strange { outline: 2px solid #dc2626 } blockquote { white-space: pre-wrap }`,
  });
  copy("#lab-heading h2");
  add("p", { textContent: shown('#lab-options [aria-pressed="true"]')?.textContent ?? shown("#lab-text textarea").value });
  const plot = shown("#lab-plot .plot");
  if (plot) {
    const layout = { ...plot.layout, font: { size: 16, color: "#222" } };
    const size = { format: "svg", width: 880, height: 400 };
    add("img", { src: await (await textgen.loadPlotly()).toImage({ data: plot.data, layout }, size) });
  }
  copy("#lab-chips .chipped, #lab-table table, #lab-caption p, #lab-caption code");
  const answer = document.querySelector("#lab-answer textarea");
  add("h3", { textContent: answer.placeholder });
  add("blockquote", { textContent: answer.value });
  copy("#lab-method details");
  file.querySelector("details")?.setAttribute("open", "");
  textgen.save(`question-${textgen.question}.html`, "<!doctype html>\n" + file.documentElement.outerHTML);
};
