"use strict";
const { report, causes } = JSON.parse(document.getElementById("data").textContent);
const results = report.results;
const STATUSES = ["failed", "blocked", "xpassed", "xfailed", "skipped", "passed"];
const CHANGE_TONES = { "newly failing": "failed", vanished: "blocked", fixed: "passed", added: "xpassed" };
const HISTOGRAM_LABELS = ["0", "1e-8", "1e-7", "1e-6", "1e-5", "1e-4", "1e-3", "0.01", "0.1", "1", "more"];
const ROWS_AT_ONCE = 100;

const byId = (id) => document.getElementById(id);
const isRed = (result) => STATUSES.indexOf(result.status) < 3;
const number = (value) => value.toLocaleString("en");
const short = (value) => (value === 0 || (value >= 0.01 && value < 1000) ? String(+value.toPrecision(2)) : value.toExponential(1));

// Strings among the children become text nodes, so nothing from a report is ever read as markup.
function make(tag, attributes, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else element.setAttribute(name, value);
  }
  element.append(...children.flat(2).filter(Boolean));
  return element;
}
const tag = (tone, text) => make("span", { class: `tag ${tone}` }, text);
const quiet = (text) => make("span", { class: "quiet" }, text);
const figure = (picture, caption) => make("figure", {}, picture, make("figcaption", {}, caption));

const targets = [...new Set(results.map((result) => result.target))];
const cases = new Map();
for (const result of results) {
  if (!cases.has(result.case)) cases.set(result.case, new Map());
  cases.get(result.case).set(result.target, result);
  result.haystack = `${result.case}\n${result.message ?? ""}\n${result.culprit?.op_type ?? ""}`.toLowerCase();
}

function tally(some) {
  return STATUSES.map((status) => [status, some.filter((result) => result.status === status).length]).filter(([, n]) => n);
}

function largestDiff(result) {
  const diffs = result.outputs.map((output) => output.relative_max_diff).filter((diff) => diff !== undefined);
  return diffs.length ? short(Math.max(...diffs)) : "";
}

function row(label, { case: name, target }, text) {
  const result = cases.get(name)?.get(target);
  const cells = [label, make("span", { title: name }, name), quiet(target), make("span", { class: "quiet", title: text }, text)];
  return result ? make("button", { class: "row", click: () => showDetail(result) }, cells) : make("div", { class: "row" }, cells);
}

function growingList(items, draw, first) {
  const list = make("div", { class: "rows" });
  let drawn = 0;
  const more = make("button", { class: "more", click: () => extend(ROWS_AT_ONCE) });
  function extend(count) {
    list.append(...items.slice(drawn, (drawn += count)).map(draw), more);
    more.textContent = `${number(items.length - drawn)} more`;
    if (drawn >= items.length) more.remove();
  }
  extend(first);
  return list;
}

function drawTargets() {
  for (const target of targets) {
    const own = results.filter((result) => result.target === target);
    const shares = tally(own).map(([status, n]) => make("i", { class: status, style: `flex:${n}`, title: `${n} ${status}` }));
    const passed = own.filter((result) => result.status === "passed").length;
    byId("targets").append(make("span", {}, target), make("div", { class: "share" }, shares), quiet(`${number(passed)} of ${number(own.length)} pass`));
  }
}

function drawChanges() {
  if (!report.changes) return;
  const { since, items, versions } = report.changes;
  const lists = [...new Set(items.map((change) => change.kind))].map((kind) =>
    growingList(items.filter((change) => change.kind === kind), (c) => row(tag(CHANGE_TONES[kind] ?? "xfailed", kind), c, c.detail ?? ""), 6));
  byId("changes").append(
    make("h2", {}, items.length ? "Changes " : "No changes ", quiet(`since ${since}`)),
    ...versions.map((line) => make("p", { class: "quiet" }, line.replace(" -> ", " → "))),
    ...lists);
  byId("changes").hidden = false;
}

const chosenStatuses = new Set();
let visibleCases = [];

function cell(result) {
  if (!result) return make("td", {});
  const remark = result.status === "passed" ? largestDiff(result) : result.stage ?? "";
  const runs = result.trend && make("span", { class: "runs" }, result.trend.statuses.map((status) => make("i", { class: status })));
  return make("td", {}, make("button", { click: () => showDetail(result), title: result.message ?? "" }, tag(result.status, result.status), quiet(remark), runs));
}

function extendMatrix() {
  const body = byId("matrix").tBodies[0];
  const columns = byId("target").value ? [byId("target").value] : targets;
  for (const { name } of visibleCases.slice(body.rows.length, body.rows.length + ROWS_AT_ONCE)) {
    body.append(make("tr", {}, make("th", { scope: "row" }, name), columns.map((target) => cell(cases.get(name).get(target)))));
  }
}

function drawMatrix() {
  const words = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  const target = byId("target").value;
  const wanted = (result) => (!target || result.target === target)
    && (!chosenStatuses.size || chosenStatuses.has(result.status))
    && words.every((word) => result.haystack.includes(word));
  visibleCases = [...cases]
    .map(([name, own]) => ({ name, matches: [...own.values()].filter(wanted) }))
    .filter(({ matches }) => matches.length)
    .sort((a, b) => b.matches.some(isRed) - a.matches.some(isRed));
  byId("matrix").tHead.replaceChildren(make("tr", {}, ["case", ...(target ? [target] : targets)].map((name) => make("th", { scope: "col" }, name))));
  byId("matrix").tBodies[0].replaceChildren();
  byId("scroller").scrollTop = 0;
  byId("shown").textContent = `${number(visibleCases.length)} of ${number(cases.size)} cases, red ones first`;
  extendMatrix();
}

function setUpFilters() {
  byId("target").append(...targets.map((target) => make("option", { value: target }, target)));
  for (const [status, count] of tally(results)) {
    const toggle = ({ currentTarget }) => {
      if (!chosenStatuses.delete(status)) chosenStatuses.add(status);
      currentTarget.setAttribute("aria-pressed", chosenStatuses.has(status));
      drawMatrix();
    };
    byId("filters").append(make("button", { class: `tag ${status}`, "aria-pressed": false, click: toggle }, `${number(count)} ${status}`));
  }
  byId("search").addEventListener("input", drawMatrix);
  byId("target").addEventListener("change", drawMatrix);
  byId("scroller").addEventListener("scroll", ({ target: box }) => {
    if (box.scrollTop + 2 * box.clientHeight > box.scrollHeight) extendMatrix();
  });
}

function drawCauses() {
  for (const cause of causes) {
    const own = cause.results.map((position) => results[position]).sort((a, b) => isRed(b) - isRed(a));
    const group = make("details", {}, make("summary", {},
      tally(own).map(([status, n]) => tag(status, `${number(n)} ${status === "xfailed" ? "known" : status}`)),
      cause.title, cause.stage && quiet(` · ${cause.stage}`)));
    group.addEventListener("toggle", () => group.append(
      make("div", { class: "operators" }, cause.operators.map(([name, n]) => tag("skipped", `${name} ${n}`))),
      growingList(own, (result) => row(tag(result.status, result.status), result, result.message ?? ""), 12)), { once: true });
    byId("causes").append(group);
  }
  byId("causes").hidden = !causes.length;
}

// Each bar is [height from 0 to 1, tone, text above, text below].
function chart(bars) {
  return make("div", { class: "chart" }, bars.map(([height, tone, above, below]) =>
    make("div", {}, above, make("i", { class: tone, style: `height:${1 + 100 * height}px` }), below || "\u00a0")));
}

function histogram(output) {
  const counts = output.mismatch.histogram;
  const top = Math.log1p(Math.max(...counts));
  const tone = (bin) => (output.rule === "elementwise" && bin ? "xfailed" : Number(HISTOGRAM_LABELS[bin]) <= output.tolerance ? "passed" : "failed");
  const compact = new Intl.NumberFormat("en", { notation: "compact" });
  return chart(counts.map((n, bin) => [Math.log1p(n) / top, tone(bin), n ? compact.format(n) : "", HISTOGRAM_LABELS[bin]]));
}

function errorMap(rows) {
  const canvas = make("canvas", { width: rows[0].length, height: rows.length, role: "img", "aria-label": "Where the error lies" });
  const pen = canvas.getContext("2d");
  rows.forEach((line, y) => [...line].forEach((level, x) => {
    pen.fillStyle = `rgb(220 45 45 / ${+level && 0.2 + 0.8 * (level / 9)})`;
    pen.fillRect(x, y, 1, 1);
  }));
  return canvas;
}

function table(headers, rows) {
  return make("table", {}, make("thead", {}, make("tr", {}, headers.map((text) => make("th", {}, text)))),
    make("tbody", {}, rows.map((cells) => make("tr", {}, cells.map((content) => make("td", {}, content))))));
}

const outputName = (output) => [output.data_set, output.step !== undefined && `step ${output.step}`, output.name].filter(Boolean).join(" · ");

function mismatchDetail(output) {
  const { off, worst, error_map: map } = output.mismatch;
  const size = output.shape.reduce((product, dim) => product * dim, 1);
  return [
    make("h3", {}, `${outputName(output)} [${output.shape.join(", ")}] `, quiet(`${number(off)} of ${number(size)} elements off`)),
    table(["worst elements", "got", "expected"], worst.map((element) => [`[${element.index.join(", ")}]`, element.got, element.expected])),
    make("div", { class: "figures" },
      figure(histogram(output), "Elements by error over max|expected|, up to each bound"),
      figure(errorMap(map), "Where: the last axis runs across, the others down")),
  ];
}

function outputsTable(outputs) {
  const bound = (o) => (o.rule === "equal" ? "equal" : o.rule === "elementwise" ? `rtol ${o.tolerance}, atol ${o.atol}` : String(o.tolerance));
  return table(["output", "", "relative max diff", "tolerance", "from"], outputs.map((o) => [
    outputName(o), o.passed ? tag("passed", "right") : tag("failed", "wrong"),
    o.relative_max_diff === undefined ? "" : short(o.relative_max_diff), bound(o), o.tolerance_source]));
}

function trendCharts({ statuses, diffs, run_seconds: seconds }) {
  const logarithmic = (diff) => (diff ? Math.min(1, Math.max(0.02, 1 + Math.log10(diff) / 9)) : 0);
  const longest = Math.max(...seconds) || 1;
  const age = (index) => (index === statuses.length - 1 ? "now" : `−${statuses.length - 1 - index}`);
  const oneDigit = (diff) => (diff === null ? "–" : diff && diff.toExponential(0)).toString();
  return make("div", { class: "figures" },
    figure(chart(diffs.map((diff, i) => [logarithmic(diff), statuses[i], oneDigit(diff), age(i)])), "Relative max diff, by run"),
    figure(chart(seconds.map((time, i) => [time / longest, statuses[i], short(1000 * time), age(i)])), "Milliseconds in the run stage"));
}

function showDetail(result) {
  const part = (title, content) => content && [make("h3", {}, title), content];
  const command = (text) => text && make("pre", { class: "command" }, text);
  const wide = (text) => text && make("pre", { class: "wide" }, text);
  const times = Object.entries(result.seconds ?? {}).map(([stage, seconds]) => `${stage} ${seconds.toFixed(2)} s`);
  const facts = [result.engine, result.worker, result.cache_hit && "from the compile cache", ...times];
  const dialog = byId("detail");
  dialog.replaceChildren(make("div", {},
    make("button", { class: "close", click: () => dialog.close() }, "Close ✕"),
    make("h2", {}, result.case, quiet(` on ${result.target}`)),
    make("p", {}, tag(result.status, result.stage ? `${result.status} at ${result.stage}` : result.status), " ", result.message),
    result.known_failure && make("p", { class: "quiet" }, `Known failure: ${result.known_failure}`),
    result.warnings.map((text) => make("p", { class: "warning" }, text)),
    result.notes.map((text) => make("p", { class: "quiet" }, text)),
    part(result.culprit ? `Culprit: ${result.culprit.op_type}, node ${result.culprit.node}` : "Explanation", result.explanation && make("pre", {}, result.explanation)),
    part("Outputs", result.outputs.length && outputsTable(result.outputs)),
    result.outputs.filter((output) => output.mismatch).map(mismatchDetail),
    part("Trend", result.trend?.statuses.length > 1 && trendCharts(result.trend)),
    part("Rerun", command(result.rerun)),
    part("Find the operator at fault", command(result.explain_command)),
    part("What the engine printed", wide(result.log)),
    make("p", { class: "quiet" }, facts.filter(Boolean).join(" · "))));
  dialog.showModal();
}

byId("detail").addEventListener("click", ({ target }) => target === byId("detail") && target.close());
drawTargets();
drawChanges();
setUpFilters();
drawMatrix();
drawCauses();
