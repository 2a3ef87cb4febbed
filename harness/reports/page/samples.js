// The figures over a case's samples, and what its model gains and loses against the original.

const SIGN_OFFS_SHOWN = 5;

// On a logarithmic scale that spans the errors. One of 0 lies at the bottom, and one that is no number at the top.
function sampleErrors({ errors, count }) {
  const exponents = errors.filter(({ diff }) => diff > 0).map(({ diff }) => Math.log10(diff));
  const top = Math.ceil(Math.max(...exponents, -12) + 1e-9);
  const bottom = Math.max(Math.floor(Math.min(...exponents, top - 1)), top - 8);
  const x = (position) => 52 + ((position + 0.5) * 540) / errors.length;
  const y = (diff) => 8 + 125 * Math.min(1, Math.max(0, (top - Math.log10(diff ?? Infinity)) / (top - bottom)));
  const levels = Array.from({ length: top - bottom + 1 }, (_, n) => 10 ** (top - n));
  const dot = ({ sample, diff, is_wrong: isWrong }, n) => make("circle", { class: isWrong ? "failed" : "passed", cx: x(n), cy: y(diff), r: isWrong ? 3.5 : 2.5 },
    make("title", {}, `${sample}: ${diff === undefined ? "no number" : short(diff)}`));
  const picture = make("svg", { class: "curve", viewBox: "0 0 600 156", role: "img", "aria-label": "The error over the samples" },
    levels.map((level) => [
      make("line", { class: "grid", x1: 48, x2: 596, y1: y(level), y2: y(level) }),
      make("text", { x: 0, y: y(level) + 4 }, level.toExponential(0))]),
    errors.map(dot),
    make("text", { x: 48, y: 152 }, "first sample"),
    make("text", { x: 596, y: 152, "text-anchor": "end" }, "last"));
  const each = errors.length < count ? `; each dot is the worst of ${Math.ceil(count / errors.length)}` : "";
  return figure(picture, `Relative max diff over the samples${each}. Red ones miss a rule or have lost their label.`);
}

function samplesDetail({ samples, sample_rows: rows }) {
  return rows && [table(rows[0], rows.slice(1)), samples.errors?.some(({ diff }) => diff !== 0) && sampleErrors(samples)];
}

const originalTable = ({ original_table: [headers, ...rows] }) => table(headers, rows);

function drawSignOffs() {
  const own = results.filter((result) => result.sample_rows || result.original_table).sort((a, b) => isRed(b) - isRed(a));
  const draw = (result) => make("div", { class: "sign-off" },
    make("h3", {}, make("button", { class: "more", click: () => openResult(result) }, `${result.case} on ${result.target}`), " ", tag(result.status, result.status)),
    samplesDetail(result), result.original_table && originalTable(result));
  if (!own.length) return;
  byId("sign-offs").append(growingList(own, draw, SIGN_OFFS_SHOWN));
  byId("sign-offs").hidden = false;
}
