// The parts that the views are made of. Strings become text nodes, so nothing from a server or a model is ever markup.
const TONES = {
  good: ["pass", "ok", "serving", "done"],
  busy: ["starting", "running", "inconclusive"],
  rest: ["sleeping", "idle"],
  bad: ["fail", "failed", "refused", "rolled_back", "nothing_serves", "unhealthy", "restarting", "missing"],
};

export const byId = (id) => document.getElementById(id);

export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children.filter(Boolean));
  return made;
}

export const dim = (text) => text && element("p", "dim", text);
export const empty = (text) => element("p", "empty", text);
export const tag = (text) => element("span", "tag", text);
export const row = (left, ...right) => element("div", "row", element("div", "", ...left), element("div", "end", ...right));

export function badge(text, state = text) {
  const tone = Object.keys(TONES).find((name) => TONES[name].includes(state)) ?? "";
  return element("span", `badge ${tone}`, text.replaceAll("_", " "));
}

export function button(text, onclick, { className = "", label = text, disabled = false } = {}) {
  return Object.assign(element("button", className, text), { onclick, disabled, ariaLabel: label });
}

// Each part is a class name and its share of the whole width.
export function bar(parts) {
  const spans = parts.map(([className, share]) => {
    const span = element("span", className);
    span.style.width = `${100 * share}%`;
    return span;
  });
  return element("div", "bar", ...spans);
}

// The clipboard API is missing over plain HTTP, which is how a phone reaches a rig.
export function copyable(text, what) {
  const block = element("pre", "", text);
  const copy = button("Copy", () => {
    getSelection().selectAllChildren(block);
    if (document.execCommand("copy")) copy.textContent = "Copied";
    setTimeout(() => (copy.textContent = "Copy"), 1500);
  }, { label: `Copy ${what}` });
  return element("div", "copyable", block, copy);
}

// A part is drawn again only when its data changes, so that selected text stays, and never in the middle of a click.
const drawn = new Map();
export function draw(id, data, children, whenEmpty = "") {
  const text = JSON.stringify(data);
  const part = byId(id);
  if (drawn.get(id) === text || part.matches(":active")) return;
  drawn.set(id, text);
  const made = children().filter(Boolean);
  const focused = part.querySelector("button:focus")?.ariaLabel;
  part.replaceChildren(...(made.length ? made : [empty(whenEmpty)]));
  [...part.querySelectorAll("button")].find((each) => each.ariaLabel === focused)?.focus({ preventScroll: true });
}

// Each choice is a value and its text. What was chosen stays chosen for as long as it is offered.
export function offer(id, choices, preferred) {
  const select = byId(id);
  const values = choices.map(([value]) => value);
  const chosen = [select.value, preferred, values[0]].find((value) => values.includes(value));
  draw(id, choices, () => choices.map(([value, text]) => new Option(text, value)));
  if (select.value !== chosen) select.value = chosen ?? "";
  select.disabled = !choices.length;
  return chosen;
}
