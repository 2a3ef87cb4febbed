// The top of the page: how each target fares, and what has changed.

const CHANGE_TONES = {
  broken: "failed", "newly failing": "failed", "added and failing": "failed", "fails differently": "failed",
  vanished: "blocked", fixed: "passed", faster: "passed", added: "xpassed",
};

// One line of a list. It opens its result, if this run has one.
function resultRow(label, { case: name, target }, text, picture) {
  const result = resultOf(name, target);
  const cells = [label, make("span", { title: name }, name), quiet(target), make("span", { class: "quiet", title: text }, picture, text)];
  return result ? make("button", { class: "row", click: () => openResult(result) }, cells) : make("div", { class: "row" }, cells);
}

function drawTargets() {
  for (const target of targets) {
    const own = results.filter((result) => result.target === target);
    const counts = tally(own);
    const shares = [...counts].filter(([, n]) => n).map(([status, n]) => make("i", { class: status, style: `flex:${n}`, title: `${n} ${status}` }));
    byId("targets").append(make("span", {}, target), make("div", { class: "share" }, shares), quiet(`${number(counts.get("passed"))} of ${number(own.length)} pass`));
  }
}

function changeRow(change, isAgainstBaseline) {
  const latency = resultOf(change.case, change.target)?.latency;
  const isTimed = isAgainstBaseline && latency?.ratio && ["slower", "faster"].includes(change.kind);
  return resultRow(tag(CHANGE_TONES[change.title] ?? "xfailed", change.title), change, change.detail ?? "", isTimed && ratioInterval(latency));
}

function drawChanges() {
  for (const { heading, baseline, items = [], versions = [], not_compared = {} } of allChanges) {
    const titles = [...new Set(items.map((change) => change.title))];
    const gaps = Object.entries(not_compared);
    const gapLine = ([why, names]) => make("p", { class: "warning" }, `not compared: ${why} [${names.slice(0, 3).join(", ")}${names.length > 3 ? ` and ${number(names.length - 3)} more` : ""}]`);
    byId("changes").append(
      make("h2", {}, items.length || gaps.length ? "Changes " : "No changes ", quiet(heading)),
      ...(gaps.length ? [growingList(gaps, gapLine, 4)] : []),
      ...versions.map((line) => make("p", { class: "quiet" }, line.replace(" -> ", " → "))),
      ...titles.map((title) => growingList(items.filter((change) => change.title === title), (change) => changeRow(change, baseline), 4)));
  }
  byId("changes").hidden = !allChanges.length;
}
