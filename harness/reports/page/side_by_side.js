// The table of each case's error, latency and memory on every target.

const TIMED_ROWS_SHOWN = 30;

function drawSideBySide(count = TIMED_ROWS_SHOWN) {
  const { title, headers, rows } = sideBySide;
  if (!rows.length) return;
  const opener = (name, target) => make("button", { class: "more", click: () => openResult(resultOf(name, target)) }, target);
  const shown = rows.slice(0, count).map(([name, target, ...figures]) => [name, opener(name, target), ...figures]);
  const more = rows.length > count && make("button", { class: "more", click: () => drawSideBySide(count + 200) }, `${number(rows.length - count)} more`);
  byId("side-by-side").replaceChildren(make("div", {}, make("h2", {}, title), table(headers, shown), more));
  byId("side-by-side").hidden = false;
}
