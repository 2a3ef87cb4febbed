// The pictures: bars, the error map, a ratio with its interval, and the error along a graph.

const HISTOGRAM_LABELS = ["0", "1e-8", "1e-7", "1e-6", "1e-5", "1e-4", "1e-3", "0.01", "0.1", "1", "more"];

// A bar has `parts` as [height from 0 to 1, tone], and the texts `above`, `below` and `title`.
function bars(items, kind = "") {
  const draw = ({ parts, above, below, title = "" }) => make("div", { title }, make("span", {}, above),
    parts.map(([height, tone]) => make("i", { class: tone, style: `height:${Math.max(2, 100 * height)}px` })), make("span", {}, below || "\u00a0"));
  return make("div", { class: `scrolls ${kind}` }, make("div", { class: "chart" }, items.map(draw)));
}

function histogram({ histogram: counts, histogram_off: wrong }) {
  const top = Math.log1p(Math.max(...counts));
  const compact = new Intl.NumberFormat("en", { notation: "compact" });
  return bars(counts.map((count, bin) => {
    const shares = [[wrong[bin], "failed"], [count - wrong[bin], "passed"]];
    const parts = shares.filter(([n]) => n).map(([n, tone]) => [(Math.log1p(count) / top) * (n / count), tone]);
    const title = `${number(wrong[bin])} wrong, ${number(count - wrong[bin])} within tolerance`;
    return { parts, above: count ? compact.format(count) : "", below: HISTOGRAM_LABELS[bin], title };
  }));
}

function errorMap({ error_map: rows, map_axes: axes = [] }, shape) {
  const canvas = make("canvas", { width: rows[0].length, height: rows.length, role: "img", "aria-label": "Where the error lies" });
  const pen = canvas.getContext("2d");
  rows.forEach((line, y) => [...line].forEach((level, x) => {
    pen.fillStyle = `rgb(220 45 45 / ${+level && 0.3 + 0.7 * (level / 9)})`;
    pen.fillRect(x, y, 1, 1);
  }));
  const scale = (axis, side) => make("div", { class: `scale ${side}` },
    axis !== undefined && ["0", `axis ${axis}`, String(shape[axis] - 1)].map((text) => make("span", {}, text)));
  return make("div", { class: "map" }, scale(axes.at(-2), "down"), canvas, scale(axes.at(-1), "across"));
}

// On a scale from a quarter to four times, with a line at 1.
function ratioInterval({ ratio, ratio_low: low, ratio_high: high }) {
  const x = (value) => 60 + 27 * Math.max(-2, Math.min(2, Math.log2(value)));
  const label = `${times(ratio)} times the baseline, from ${times(low)} to ${times(high)}`;
  return make("svg", { class: `interval ${low > 1 ? "failed" : high < 1 ? "passed" : "skipped"}`, viewBox: "0 0 120 14", role: "img", "aria-label": label },
    make("title", {}, label),
    make("line", { class: "grid", x1: 6, x2: 114, y1: 7, y2: 7 }),
    make("line", { class: "unit", x1: 60, x2: 60, y1: 0, y2: 14 }),
    make("rect", { x: x(low) - 1, width: x(high) - x(low) + 2, y: 4, height: 6, rx: 2 }),
    make("circle", { cx: x(ratio), cy: 7, r: 2.5 }));
}

function errorCurve(points, culprit) {
  const x = (position) => 42 + (position * 548) / Math.max(points.length - 1, 1);
  const y = (error) => 8 + 15 * Math.min(9, -Math.log10(Math.max(error, 1e-9)));
  const placed = (column) => points.map((point, n) => [point, x(n), y(point[column] ?? NaN)]).filter(([, , height]) => height >= 0);
  const dot = ([point, cx, cy]) => make("circle", { class: point.node === culprit?.node ? "failed" : "xpassed", cx, cy, r: point.node === culprit?.node ? 5 : 2.5 },
    make("title", {}, `${point.op_type} ${point.node}: ${short(point.alone)} alone`));
  const at = points.findIndex((point) => point.node === culprit?.node);
  return make("svg", { class: "curve", viewBox: "0 0 600 166", role: "img", "aria-label": "The error along the graph" },
    [1, 1e-3, 1e-6, 1e-9].map((level) => [
      make("line", { class: "grid", x1: 38, x2: 596, y1: y(level), y2: y(level) }),
      make("text", { x: 0, y: y(level) + 4 }, level === 1e-9 ? "0" : level === 1 ? "≥ 1" : level.toExponential(0))]),
    make("polyline", { points: placed("in_model").map(([, cx, cy]) => `${cx},${cy}`).join(" ") }),
    placed("alone").map(dot),
    at >= 0 && make("text", { x: x(at), y: 162, "text-anchor": at < 2 ? "start" : at > points.length - 3 ? "end" : "middle" }, culprit.op_type));
}
