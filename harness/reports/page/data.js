// The report, and the questions that are asked of it. Fields that are empty are absent.

const { report, causes, changeLists, slowdowns, sideBySide, shell } = JSON.parse(byId("data").textContent);
const results = report.results ?? [];
const allChanges = [report.changes, report.history_changes].filter(Boolean);
const STATUSES = ["failed", "blocked", "xpassed", "xfailed", "skipped", "passed"];
const DISAGREE = "targets disagree";

const targets = [...new Set(results.map((result) => result.target))];
const cases = new Map();
for (const result of results) {
  if (!cases.has(result.case)) cases.set(result.case, new Map());
  cases.get(result.case).set(result.target, result);
}
const resultOf = (name, target) => cases.get(name)?.get(target);
for (const cause of causes) for (const position of cause.results) results[position].cause = cause.title;
for (const change of allChanges.flatMap((changes) => changes.items ?? [])) {
  const result = resultOf(change.case, change.target);
  if (result) (result.changes ??= []).push(change);
}
// `slowness` is highest for the worst.
slowdowns.forEach(([name, target, own], rank) => Object.assign(resultOf(name, target) ?? {}, {
  slower: own.map(([words]) => words.replace("x ", "× ")),
  slowerThanBaseline: own.some(([, isAgainstBaseline]) => isAgainstBaseline),
  slowness: slowdowns.length - rank,
}));

const isRed = (result) => STATUSES.indexOf(result.status) < 3;
const works = (result) => result.status === "passed" || result.status === "xpassed";
const isWrong = (result) => result.status === "failed" || result.status === "xfailed";

// That of the tolerance, and that of each other rule that fails.
const mismatchesOf = ({ mismatch, figures = [] }) => [{ mismatch }, ...figures].filter((each) => each.mismatch);

// Whether the case fails on one target and passes on another.
function isDisputed(name) {
  const own = [...cases.get(name).values()];
  return own.some(works) && own.some(isWrong);
}

function tally(some) {
  const counts = new Map(STATUSES.map((status) => [status, 0]));
  for (const { status } of some) counts.set(status, counts.get(status) + 1);
  return counts;
}

// What a cell says beside the status.
function remarkOn(result) {
  const { latency, culprit, passes, stage } = result;
  const ratio = latency?.ratio && !result.slowerThanBaseline ? ` · ${times(latency.ratio)}×` : "";
  const timing = latency && duration(latency.median) + ratio;
  if (result.is_untested) return "not tested";
  if (works(result)) return [result.accuracy, timing].filter(Boolean).join(" · ");
  const failure = result.failures?.[0];
  const operator = culprit?.op_type ?? failure?.operators?.join(", ") ?? failure?.operator;
  const isOfAnOutput = stage === "compare" || !stage;
  const how = failure ? failure.kind + (isOfAnOutput ? "" : ` at ${stage}`) : stage;
  return [result.built_only && "built", how, operator, passes?.join(", "), timing, result.baseline_remark].filter(Boolean).join(" · ");
}

// All that the page can show of a result, in lower case.
function wordsOf(result) {
  if (result.words) return result.words;
  const outputs = (result.outputs ?? []).map((output) => [output.name, output.data_set, ...mismatchesOf(output).map(({ mismatch }) => mismatch.region)]);
  const changes = (result.changes ?? []).map((change) => [change.title, change.detail]);
  const texts = ["case", "target", "status", "stage", "message", "cause", "explanation", "known_failure", "engine", "worker", "notes", "warnings", "log"];
  const known = result.status === "xfailed" && "known failure";
  result.words = [texts.map((field) => result[field]), remarkOn(result), known, outputs, changes].flat(2).filter(Boolean).join("\n").toLowerCase();
  return result.words;
}

// A command with its interpreter and its folder.
function pastable(command) {
  const [program] = command.split(" ", 1);
  return (shell[program] ?? program) + command.slice(program.length);
}
