// The failures, grouped by cause.

function causeGroup(cause) {
  const own = cause.results.map((position) => results[position]).sort((a, b) => isRed(b) - isRed(a));
  const counts = [...tally(own)].filter(([, n]) => n).map(([status, n]) => tag(status, `${number(n)} ${status === "xfailed" ? "known" : status}`));
  const group = make("details", {}, make("summary", {}, cause.title, cause.stage && quiet(` · ${cause.stage}`), counts));
  const list = () => growingList(own, (result) => resultRow(tag(result.status, result.status), result, result.message ?? ""), 12);
  group.addEventListener("toggle", () => group.append(list()), { once: true });
  return group;
}

function drawCauses() {
  byId("causes").append(growingList(causes, causeGroup, 15));
  byId("causes").hidden = !causes.length;
}
