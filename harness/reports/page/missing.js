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
