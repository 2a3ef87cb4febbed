// The failures, grouped by cause.

// One title can occur at several stages.
const causeName = ({ title, stage }) => (stage ? `${title} · ${stage}` : title);
const causeNames = causes.map(causeName);

function causeGroup(cause) {
  const name = causeName(cause);
  const own = cause.results.map((position) => results[position]).sort((a, b) => isRed(b) - isRed(a));
  const counts = [...tally(own)].filter(([, n]) => n).map(([status, n]) => tag(status, `${number(n)} ${status === "xfailed" ? "known" : status}`));
  const toggle = (event) => {
    event.preventDefault();
    go({ cause: toggled(place().cause, name) });
  };
  const remarks = [cause.stage, ...cause.conditions].filter(Boolean).map((remark) => quiet(` · ${remark}`));
  const group = make("details", {}, make("summary", { click: toggle }, cause.title, remarks, counts));
  const list = () => growingList(own, (result) => resultRow(tag(result.status, result.status), result, [result.message ?? ""]), 12);
  group.addEventListener("toggle", () => group.append(list()), { once: true });
  return group;
}

const causeList = growingList(causes, causeGroup, 15);

function drawCauses({ cause: opened }) {
  for (const name of opened) causeList.showUpTo(causeNames.indexOf(name));
  causeList.querySelectorAll("details").forEach((group, n) => (group.open = opened.includes(causeNames[n])));
}

function setUpCauses() {
  byId("causes").append(causeList);
  byId("causes").hidden = !causes.length;
}
