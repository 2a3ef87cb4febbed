// The filters, the open causes and the open result. They live in the URL alone, so a link, a reload and Back all keep them.

const placeInUrl = () => new URLSearchParams(location.hash.slice(1));

function place() {
  const given = placeInUrl();
  return {
    search: given.get("search") ?? "",
    target: targets.includes(given.get("target")) ? given.get("target") : "",
    show: given.getAll("show").filter((name) => name === DISAGREE || STATUSES.includes(name)),
    cause: given.getAll("cause"),
    case: given.get("case") ?? "",
    on: given.get("on") ?? "",
  };
}

// Typing replaces the present entry of the browser's history; any other step makes a new one.
function go(changes, { replace = false } = {}) {
  const given = new URLSearchParams();
  for (const [key, value] of Object.entries({ ...place(), ...changes })) {
    for (const each of [value].flat()) if (each) given.append(key, each);
  }
  history[replace ? "replaceState" : "pushState"](history.state, "", `#${given}`);
  drawPlace();
}

const toggled = (names, name) => (names.includes(name) ? names.filter((other) => other !== name) : [...names, name]);
const openResult = (result) => go({ case: result.case, on: result.target });

// Says so when a link names something that this report does not have, as a link from another night may.
function drawMissing({ case: name, on, cause: opened }) {
  const lines = [];
  if ((name || on) && !resultOf(name, on)) {
    const others = [...(cases.get(name)?.values() ?? [])].map((other) => make("button", { class: "more", click: () => openResult(other) }, other.target));
    lines.push([`This report has no result for ${name || "an unnamed case"} on ${on || "an unnamed target"}.`, others.length && " It has that case on", others]);
  }
  lines.push(...opened.filter((each) => !causeNames.includes(each)).map((each) => `This report has no failure with the cause “${each}”.`));
  const target = placeInUrl().get("target");
  if (target && !targets.includes(target)) lines.push(`This report has no target ${target}, so all targets are shown.`);
  const box = byId("missing");
  const said = box.textContent;
  box.replaceChildren(...lines.map((line) => make("p", { class: "warning" }, line)));
  if (lines.length && box.textContent !== said) box.scrollIntoView({ block: "nearest" });
}
