// The panel with all that is known of one result.

const outputName = (output) => [output.sample === undefined ? output.data_set : `sample ${output.sample}`, output.step !== undefined && `step ${output.step}`, output.name].filter(Boolean).join(" · ");
const part = (title, content) => content && [make("h3", {}, title), content];

// `rule` is that of a figure, and is left out for the tolerance.
function mismatchDetail(output, { mismatch, rule }) {
  const { shape = [] } = output;
  const { off, region, vector, vectors, histogram: counts, map_axes: axes, worst } = mismatch;
  const size = shape.reduce((product, dim) => product * dim, 1);
  const ofVectors = vectors > 1;
  const extent = !rule ? `${number(off)} of ${number(size)} elements off`
    : `fails ${rule}${ofVectors ? ` in ${counted(off, "vector")}` : ""}`;
  const where = ofVectors ? "Where the failing vectors lie; darker is worse" : vectors ? "Where along the vector it fails"
    : axes ? "The worst error at each place, over all other axes" : "The last axis runs across, and the others down";
  const heading = ofVectors ? `in the worst vector, [${vector.join(", ")}]` : "worst elements";
  return [
    make("h3", {}, `${outputName(output)} [${shape.join(", ")}] `, quiet(extent)),
    region && make("p", {}, `All ${ofVectors ? "failing vectors" : "errors"} lie in ${region}.`),
    make("div", { class: "figures" },
      counts && figure(histogram(mismatch), "Elements by error over max|expected|, up to each bound; red ones are out of tolerance"),
      size > 1 && figure(errorMap(mismatch, shape), where)),
    table([heading, "got", "expected"], worst.map(({ index = [], got, expected }) => [`[${index.join(", ")}]`, got, expected])),
  ];
}

function outputsTable(outputs) {
  const tolerances = (o) => ({ equal: ["equal"], elementwise: [`rtol ${o.tolerance}, atol ${o.atol}`], relative_max_diff: [String(o.tolerance)], relative_accuracy: [`relative_accuracy ${o.tolerance}`] }[o.rule] ?? []);
  const measured = (o) => [
    tolerances(o).length && o.relative_max_diff !== undefined && short(o.relative_max_diff),
    ...(o.figures ?? []).map(({ rule, value }) => `${rule} ${value === undefined ? "–" : +value.toPrecision(6)}`)];
  const bounds = (o) => [...tolerances(o), ...(o.figures ?? []).map(({ rule, bound }) => `${rule} ${bound}`)];
  return table(["output", "", "measured", "held to", "from"], outputs.map((o) => [
    outputName(o), o.passed ? tag("passed", "right") : tag("failed", "wrong"), measured(o).filter(Boolean).join(", "), bounds(o).join(", "), o.tolerance_source]));
}

// One for each run that the history covers. A run in which this result is missing has no status.
function nightsOf({ trend }) {
  return (report.runs ?? []).map((run) => {
    const n = trend.runs.indexOf(run.number);
    return { run, status: trend.statuses[n], kind: trend.kinds?.[n], diff: trend.diffs[n], figure: trend.figures?.[n], seconds: trend.run_seconds[n], latency: trend.latencies?.[n] };
  });
}

function trendCharts(result) {
  const nights = nightsOf(result);
  const days = new Set(nights.map(({ run }) => run.started?.slice(0, 10)));
  const when = ({ run }) => (!run.started ? "" : days.size === nights.length ? run.started.slice(5, 10) : `run ${run.number}`);
  const bar = (night, height, above) => ({
    parts: [[height, night.status ?? "absent"]], above, below: when(night),
    title: `${night.run.started ?? ""} ${night.status ?? (night.run.complete ? "not in this run" : "the run broke off")} ${night.kind ?? ""}`,
  });
  const accuracy = (night) => {
    if (!night.status) return bar(night, 0.15, night.run.complete ? "not run" : "broke off");
    if (night.kind === "not tested") return bar({ ...night, status: "absent" }, 0.15, night.kind);
    if (typeof night.diff !== "number") return bar(night, ["passed", "skipped"].includes(night.status) ? 0 : 1, night.kind ?? night.status);
    return bar(night, night.diff && Math.min(1, Math.max(0.02, 1 + Math.log10(night.diff) / 9)), night.figure?.split(" ").at(-1) || short(night.diff));
  };
  const [field, caption] = result.trend.latencies ? ["latency", "Latency"] : ["seconds", "Time in the run stage"];
  const longest = Math.max(...nights.map((night) => night[field] ?? 0)) || 1;
  const kind = nights.length > 5 ? "trend crowded" : "trend";
  const rule = result.trend.figures?.findLast(Boolean)?.split(" ")[0];
  return [
    result.trend.first_red && make("p", {}, `Failing since ${result.trend.first_red}.`),
    figure(bars(nights.map(accuracy), kind), rule ? `Its ${rule}, by run; a higher bar is a larger error` : "Relative max diff, by run"),
    figure(bars(nights.map((night) => bar(night, (night[field] ?? 0) / longest, night[field] ? duration(night[field]) : "–")), kind), `${caption}, by run`),
  ];
}

function commandBox(command) {
  if (!command) return null;
  const text = make("pre", { class: "command" }, pastable(command));
  const copy = async ({ target: button }) => {
    getSelection().selectAllChildren(text);
    // A page on plain HTTP has no clipboard.
    const copied = await navigator.clipboard?.writeText(text.textContent).then(() => true, () => false);
    button.textContent = copied || document.execCommand("copy") ? "Copied" : "Selected";
  };
  return make("div", { class: "copyable" }, text, make("button", { class: "more", click: copy }, "Copy"));
}

function comparisons(result) {
  const others = [...cases.get(result.case).values()].filter((other) => other !== result);
  const rows = others.map((other) => [make("button", { class: "more", click: () => openResult(other) }, other.target), tag(other.status, other.status), remarkOn(other)]);
  const { baseline } = result;
  if (baseline) rows.unshift([`${baseline.target}, the baseline`, tag(baseline.status, baseline.status), baseline.message ?? baseline.engine]);
  return rows.length && table(["target", "", ""], rows);
}

function latencyLine(latency) {
  const own = `${duration(latency.median)} (${duration(latency.low)} to ${duration(latency.high)}), over ${number(latency.runs)} runs `;
  const ratio = latency.ratio && [ratioInterval(latency), ` ${times(latency.ratio)}× the baseline (${times(latency.ratio_low)} to ${times(latency.ratio_high)})`];
  return make("p", {}, own, ratio);
}

function memoryLine(memory) {
  const words = (peak, growth) => `a peak of ${byteSize(peak)}, and ${growth ? `a leak of ${byteSize(growth)} with each run` : "no leak"}`;
  const baseline = memory.baseline_peak !== undefined && quiet(`; on the baseline, ${words(memory.baseline_peak, memory.baseline_growth)}`);
  return make("p", {}, words(memory.peak, memory.growth), baseline);
}

function detailOf(result) {
  const { culprit, outputs = [] } = result;
  const times = Object.entries(result.seconds ?? {}).map(([stage, seconds]) => `${stage} ${seconds.toFixed(2)} s`);
  const facts = [result.engine, result.build, result.worker, result.cache_hit && "from the compile cache", ...times];
  const log = result.log?.replace(/\x1b\[[0-9;]*[A-Za-z]/g, "");
  return make("div", {},
    make("button", { class: "close", click: closeDetail, autofocus: "" }, "Close ✕"),
    make("h2", { id: "detail-title" }, result.case, quiet(` on ${result.target}`)),
    make("p", {}, tag(result.status, result.stage ? `${result.status} at ${result.stage}` : result.status), " ", result.message),
    (result.changes ?? []).filter((change) => ["slower", "faster", "leaks", "more memory"].includes(change.kind)).map((change) => make("p", {}, tag(CHANGE_TONES[change.title] ?? "xfailed", change.title), " ", change.detail)),
    result.known_failure && make("p", { class: "quiet" }, `Known failure: ${result.known_failure}`),
    (result.warnings ?? []).map((text) => make("p", { class: "warning" }, text)),
    (result.notes ?? []).map((text) => make("p", { class: "quiet" }, text)),
    part(culprit ? `Culprit: ${culprit.op_type}, node ${culprit.node}` : "Explanation", result.explanation && make("pre", {}, result.explanation)),
    // Exposing every tensor hides a fault of fusion, and a flat line would then mislead.
    result.error_curve?.some((point) => point.alone || point.in_model) && figure(errorCurve(result.error_curve, culprit), "Relative max diff along the graph: the line as the model runs, and the dots for each node alone"),
    part("Samples", result.samples && samplesDetail(result)),
    part("Against the original", result.original_table && originalTable(result)),
    part("Latency", result.latency && latencyLine(result.latency)),
    part("Memory", result.memory && memoryLine(result.memory)),
    part("Outputs", outputs.length && outputsTable(outputs)),
    outputs.flatMap((output) => mismatchesOf(output).map((each) => mismatchDetail(output, each))),
    part("Trend", result.trend?.statuses && nightsOf(result).length > 1 && trendCharts(result)),
    part("Elsewhere", comparisons(result)),
    part("Rerun", commandBox(result.rerun)),
    part("Find the operator at fault", commandBox(result.explain_command)),
    part("What the engine printed", log && make("pre", { class: "wide", tabindex: 0 }, log)),
    make("p", { class: "quiet" }, facts.filter(Boolean).join(" · ")));
}

let shownResult;
const closeDetail = () => go({ case: "", on: "" });

function drawDetail({ case: name, on }) {
  const dialog = byId("detail");
  const result = resultOf(name, on);
  if (result === shownResult) return;
  shownResult = result;
  dialog.close();
  if (!result) return;
  dialog.replaceChildren(detailOf(result));
  dialog.showModal();
}

function setUpDetail() {
  const dialog = byId("detail");
  // A selection that ends outside the panel is a click there too, so it is the press that counts.
  dialog.addEventListener("pointerdown", ({ clientX }) => clientX < dialog.getBoundingClientRect().left && closeDetail());
  dialog.addEventListener("close", () => !dialog.open && shownResult && closeDetail());
}
