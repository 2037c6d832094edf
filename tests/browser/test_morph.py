"""`textgen.morph`, which redraws every view in place."""

import random

NEIGHBOURS = (
    "words",
    '<p class="problem">{}</p>',
    '<div class="evidence"><b>{}</b></div>',
    '<div class="row going">{}</div>',
    '<details class="method"><summary>{}</summary></details>',
)
FOLD = '<details class="fold"><summary>{}</summary><input id="typed"></details>'
REDRAW = """(drawings) => {
    const view = document.body.appendChild(textgen.make("div", { innerHTML: drawings[0] }));
    const typed = document.getElementById("typed");
    typed.parentElement.open = true;
    typed.focus();
    return drawings.map((html) => {
        textgen.morph(view, html);
        const drawn = view.innerHTML.replace(' open=""', "");
        return [drawn, typed.parentElement.open, document.activeElement === typed];
    });
}"""


def test_a_fold_stays_open_and_keeps_the_focus_whatever_comes_and_goes_round_it(visit):
    draw = random.Random(0)

    def drawing():
        before, after = (draw.choices(NEIGHBOURS, k=draw.randrange(5)) for _ in range(2))
        return "".join(part.format(draw.randrange(3)) for part in [*before, FOLD, *after])

    drawings = [drawing() for _ in range(300)]
    assert visit().evaluate(REDRAW, drawings) == [[html, True, True] for html in drawings]
