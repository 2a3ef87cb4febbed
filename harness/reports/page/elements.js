// Makes elements, and words of numbers.

const byId = (id) => document.getElementById(id);
const SVG_TAGS = new Set(["svg", "g", "line", "polyline", "circle", "rect", "text", "title"]);

// Strings among the children become text nodes, so nothing from a report is ever read as markup.
function make(name, attributes, ...children) {
  const element = SVG_TAGS.has(name) ? document.createElementNS("http://www.w3.org/2000/svg", name) : document.createElement(name);
  for (const [key, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(key, value);
    else element.setAttribute(key, value);
  }
  element.append(...children.flat(3).filter(Boolean));
  return element;
}

const tag = (tone, text) => make("span", { class: `tag ${tone}` }, text);
const quiet = (text) => text && make("span", { class: "quiet" }, text);
const figure = (picture, caption) => make("figure", {}, picture, make("figcaption", {}, caption));

function table(headers, rows) {
  const head = make("thead", {}, make("tr", {}, headers.map((text) => make("th", {}, text))));
  const body = make("tbody", {}, rows.map((cells) => make("tr", {}, cells.map((content) => make("td", {}, content)))));
  return make("div", { class: "scrolls" }, make("table", {}, head, body));
}

// Shows the first few items, and more on a click or through its method `showUpTo`.
function growingList(items, draw, first) {
  const list = make("div", { class: "rows" });
  const more = make("button", { class: "more", click: () => extend(100)?.focus() });
  let drawn = 0;
  function extend(count) {
    const added = items.slice(drawn, (drawn += count)).map(draw);
    list.append(...added, more);
    more.textContent = `${number(items.length - drawn)} more`;
    if (drawn >= items.length) more.remove();
    return added[0];
  }
  extend(first);
  list.showUpTo = (position) => position >= drawn && extend(position + 1 - drawn);
  return list;
}

const NUMBERS = new Intl.NumberFormat("en");
const number = (value) => NUMBERS.format(value);
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const short = (value) => (value === 0 || (value >= 0.01 && value < 1000) ? String(+value.toPrecision(2)) : value.toExponential(1));
// As `ratio_text` does in Python.
const times = (ratio) => ratio.toFixed([100, 10, 0.1, 0.01, 0.001].filter((limit) => ratio < limit).length);

// As `size` does in Python.
const byteSize = (bytes) => (bytes >= 1e6 ? `${(bytes / 1e6).toFixed(1)} MB` : `${(bytes / 1e3).toFixed(1)} kB`);

// As `duration` does in Python: three digits, with their zeros.
function duration(exact) {
  const seconds = +exact.toPrecision(3);
  const [value, unit] = seconds >= 1 ? [seconds, "s"] : seconds >= 1e-3 ? [seconds * 1e3, "ms"] : [seconds * 1e6, "µs"];
  return `${value >= 100 ? value.toFixed(0) : value.toPrecision(3)} ${unit}`;
}
