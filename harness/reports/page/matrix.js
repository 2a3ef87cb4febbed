// The table of cases and targets, with its filters.

const ROWS_AT_ONCE = 100;
// What the table was last drawn for. Further rows come from this alone, and never from the state of a control.
let drawn = { filters: null, columns: [], names: [] };

function matrixCell(result, target) {
  if (!result) return make("td", {});
  const runs = result.trend?.statuses && make("span", { class: "runs" }, nightsOf(result).map((night) => make("i", { class: night.status ?? "absent" })));
  const button = make("button", { click: () => openResult(result), title: result.message ?? "", tabindex: -1 },
    make("span", { class: "target quiet" }, target), tag(result.status, result.status), result.slower?.map((words) => tag("xfailed", words)), quiet(remarkOn(result)), runs);
  return make("td", {}, button);
}

function extendMatrix(count = ROWS_AT_ONCE) {
  const body = byId("matrix").tBodies[0];
  for (const name of drawn.names.slice(body.rows.length, body.rows.length + count)) {
    body.append(make("tr", {}, make("th", { scope: "row" }, name), drawn.columns.map((target) => matrixCell(resultOf(name, target), target))));
  }
  // The whole table is one stop of Tab.
  if (!body.querySelector("[tabindex='0']")) body.querySelector("button")?.setAttribute("tabindex", 0);
}

function drawChips(found, show) {
  const counts = tally(found).set(DISAGREE, new Set(found.map((result) => result.case).filter(isDisputed)).size);
  for (const chip of byId("filters").children) {
    chip.textContent = `${number(counts.get(chip.value))} ${chip.value === DISAGREE ? "where " : ""}${chip.value}`;
    chip.setAttribute("aria-pressed", show.includes(chip.value));
  }
}

// New failures, then other failures, then the rest. Within each, the worst slowdown comes first.
function urgencyOf(result) {
  const rank = isRed(result) && !result.is_untested ? 1 + Boolean(result.changes) : 0;
  return rank + (result.slowness ?? 0) / (slowdowns.length + 1);
}

function drawMatrix({ search, target, show }) {
  if (byId("search").value !== search) byId("search").value = search;
  byId("target").value = target;
  const filters = JSON.stringify([search, target, show]);
  if (filters === drawn.filters) return;
  const words = search.toLowerCase().split(/\s+/).filter(Boolean);
  const found = results.filter((result) => (!target || result.target === target) && words.every((word) => wordsOf(result).includes(word)));
  drawChips(found, show);
  const statuses = show.filter((name) => name !== DISAGREE);
  const urgencies = new Map();
  for (const result of found) {
    if ((statuses.length && !statuses.includes(result.status)) || (show.includes(DISAGREE) && !isDisputed(result.case))) continue;
    urgencies.set(result.case, Math.max(urgencies.get(result.case) ?? 0, urgencyOf(result)));
  }
  drawn = { filters, columns: target ? [target] : targets, names: [...urgencies.keys()].sort((a, b) => urgencies.get(b) - urgencies.get(a)) };
  byId("matrix").tHead.replaceChildren(make("tr", {}, ["case", ...drawn.columns].map((name) => make("th", { scope: "col" }, name))));
  byId("matrix").tBodies[0].replaceChildren();
  byId("shown").textContent = `${number(drawn.names.length)} of ${number(cases.size)} cases, the worst first. Arrow keys move in the table, and / searches.`;
  const kept = history.state?.filters === filters ? history.state : { rows: 0, top: 0 };
  extendMatrix(Math.max(kept.rows, ROWS_AT_ONCE));
  byId("scroller").scrollTop = kept.top;
}

function keepScroll() {
  history.replaceState({ filters: drawn.filters, rows: byId("matrix").tBodies[0].rows.length, top: byId("scroller").scrollTop }, "");
}

function moveInMatrix(event) {
  const [down, across] = { ArrowDown: [1, 0], ArrowUp: [-1, 0], ArrowRight: [0, 1], ArrowLeft: [0, -1], PageDown: [10, 0], PageUp: [-10, 0] }[event.key] ?? [];
  const cell = event.target.closest("td");
  if (down === undefined || !cell || event.altKey) return;
  event.preventDefault();
  const { rows } = byId("matrix").tBodies[0];
  const wanted = cell.parentElement.sectionRowIndex + down;
  if (wanted >= rows.length) extendMatrix();
  const row = rows[Math.max(0, Math.min(wanted, rows.length - 1))];
  (row.cells[cell.cellIndex + across]?.querySelector("button") ?? row.querySelector("button")).focus();
}

function setUpMatrix() {
  byId("target").append(...targets.map((target) => make("option", { value: target }, target)));
  const present = [...tally(results)].filter(([, n]) => n).map(([status]) => status);
  for (const name of targets.length > 1 ? [...present, DISAGREE] : present) {
    const toggle = () => go({ show: toggled(place().show, name) });
    byId("filters").append(make("button", { class: `tag ${name === DISAGREE ? "xpassed" : name}`, value: name, click: toggle }));
  }
  byId("search").addEventListener("input", ({ target }) => go({ search: target.value }, { replace: true }));
  byId("target").addEventListener("change", ({ target }) => go({ target: target.value }));
  byId("matrix").addEventListener("keydown", moveInMatrix);
  byId("matrix").addEventListener("focusin", ({ target }) => {
    byId("matrix").querySelector("[tabindex='0']")?.setAttribute("tabindex", -1);
    target.setAttribute("tabindex", 0);
  });
  let resting;
  byId("scroller").addEventListener("scroll", ({ target: box }) => {
    if (box.scrollTop + 2 * box.clientHeight > box.scrollHeight) extendMatrix();
    // Browsers limit how often the history may be written.
    clearTimeout(resting);
    resting = setTimeout(keepScroll, 100);
  });
}
