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
