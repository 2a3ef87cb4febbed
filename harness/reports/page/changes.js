// The top of the page: how each target fares, and what has changed.

const CHANGE_TONES = {
  broken: "failed", "newly failing": "failed", "added and failing": "failed", "failing, no past": "failed", "fails differently": "failed",
  vanished: "blocked", fixed: "passed", faster: "passed", added: "xpassed",
};

// One line of a list. It opens its result, if this run has one.
function resultRow(label, { case: name, target, targets = target }, texts, picture) {
  const result = resultOf(name, target);
  const lines = texts.map((text, n) => make("span", { title: text }, !n && picture, text));
  const cells = [label, make("span", { title: name }, name), make("span", { class: "quiet", title: targets }, targets), make("span", { class: "quiet lines" }, lines)];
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

function changeRow(title, row, isAgainstBaseline) {
  const latency = resultOf(row.case, row.target)?.latency;
  const isTimed = isAgainstBaseline && latency?.ratio && ["slower", "faster"].includes(title);
  return resultRow(tag(CHANGE_TONES[title] ?? "xfailed", title), row, row.details, isTimed && ratioInterval(latency));
}

function drawChanges() {
  allChanges.forEach(({ heading, baseline, items, versions = [], if_empty }, n) => {
    const { groups, gaps } = changeLists[n];
    const isQuiet = !items && if_empty === "none";
    byId("changes").append(make("div", {},
      make("h2", {}, isQuiet ? "No changes " : "Changes ", quiet(heading)),
      !items && !isQuiet && make("p", {}, `${if_empty[0].toUpperCase()}${if_empty.slice(1)}.`),
      gaps.length && growingList(gaps, (line) => make("p", { class: "warning" }, line), 4),
      versions.map((line) => make("p", { class: "quiet" }, line.replace(" -> ", " → "))),
      Object.entries(groups).map(([title, rows]) => growingList(rows, (row) => changeRow(title, row, baseline), 4))));
  });
  byId("changes").hidden = !allChanges.length;
}
