// Draws the charts and the list of streams from the data that page.py wrote into the page.
"use strict";

const getElement = (id) => document.getElementById(id);
const data = JSON.parse(getElement("data").textContent);
const styles = getComputedStyle(document.body);
const [INK, FAINT, RULE, BETTER, WORSE] = ["ink", "faint", "rule", "better", "worse"].map((name) =>
  styles.getPropertyValue(`--${name}`),
);
const GREY = "#9aa4b2";
const PALETTE = ["#4477aa", "#ee9944", "#44aa99", "#cc6677", "#88ccee", "#aa4499", "#ddcc77", "#117733", "#332288"];
const INITIAL_ROW_COUNT = 12;
const MAX_BAR_COUNT = 10;

// Plotly reads tags in text, so names are escaped. Long names are truncated to `maxLength`.
function formatLabel(name, maxLength = 32) {
  const characters = [...name];
  const truncated = characters.length > maxLength ? `${characters.slice(0, maxLength - 1).join("")}…` : name;
  return truncated.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
}

function formatChange(ratio) {
  if (ratio === null) return "-";
  if (ratio >= 11) return `${ratio.toPrecision(3)} times`;
  const percent = (100 * (ratio - 1)).toFixed(1);
  return Number(percent) > 0 ? `+${percent}%` : `${Number(percent) ? percent : "0.0"}%`;
}

const getRatioClass = (ratio) => (ratio === null ? "" : ratio < 0.9995 ? "better" : ratio > 1.0005 ? "worse" : "");
const formatPercent = (fraction) => `${Number((100 * fraction).toFixed(1))}%`;
const createLine = (name, x, y, style) => ({ name, x, y, mode: x.length > 1 ? "lines" : "markers", line: style });

function drawChart(id, traces, { xaxis, yaxis, ...layout }) {
  const axis = { gridcolor: RULE, zerolinecolor: GREY, automargin: true, exponentformat: "SI", ticklabelstandoff: 4 };
  const defaults = {
    font: { family: styles.fontFamily, size: 12, color: FAINT },
    margin: { l: 8, r: 12, t: 10, b: 8 },
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", traceorder: "normal" },
    hovermode: "x unified",
    hoverlabel: { namelength: -1 },
    xaxis: { ...axis, showgrid: false, ...structuredClone(xaxis) }, // Plotly writes a zoom into what it is given
    yaxis: { ...axis, ...yaxis },
  };
  Plotly.react(id, traces, { ...defaults, ...layout }, { responsive: true, displayModeBar: false });
}

function drawBars(id, names, ratios, marker, hovertext) {
  const changes = ratios.map((ratio) => ratio - 1);
  const [low, high] = [Math.min(0, ...changes), Math.max(0, ...changes)];
  const padding = 0.2 * Math.max(high - low, 0.01);
  const indices = names.map((_, index) => index);
  const bars = { type: "bar", orientation: "h", x: changes, y: indices, marker, hovertext, hoverinfo: "text" };
  drawChart(id, [{ ...bars, text: ratios.map(formatChange), textposition: "outside", cliponaxis: false }], {
    hovermode: "closest",
    xaxis: { range: [low - (low < 0) * padding, high + padding], showticklabels: false, fixedrange: true },
    yaxis: {
      tickvals: indices,
      ticktext: names.map((name) => `${formatLabel(name)}  `),
      autorange: "reversed",
      showgrid: false,
      zeroline: false,
      fixedrange: true,
    },
  });
}

function drawScores() {
  const scores = data.scores.filter((score) => score.name !== "mean" || score.kind === "rule");
  getElement("scores").style.minHeight = `${24 * scores.length}px`;
  const marker = {
    color: scores.map(({ kind, ratio }) => (kind !== "rule" ? GREY : ratio > 1 ? WORSE : BETTER)),
    pattern: { shape: scores.map(({ kind }) => (kind === "hindsight" ? "/" : "")), solidity: 0.35 },
  };
  const [names, ratios] = ["name", "ratio"].map((key) => scores.map((score) => score[key]));
  drawBars("scores", names, ratios, marker, scores.map(({ loss }) => `${loss} per round`));
}

function drawHistogram() {
  if (data.streams.length <= MAX_BAR_COUNT) {
    const rows = data.streams.filter((row) => row[3] !== null);
    const ratios = rows.map((row) => row[3]);
    const marker = { color: ratios.map((ratio) => (ratio > 1 ? WORSE : BETTER)) };
    drawBars("histogram", rows.map((row) => row[0]), ratios, marker, rows.map((row) => `${row[2]} per round`));
    return;
  }
  const { centers, counts, width } = data.histogram;
  const marker = { color: centers.map((center) => (center > 0 ? WORSE : BETTER)) };
  const hovertemplate = "%{y:,} near %{x:+.1%}<extra></extra>";
  drawChart("histogram", [{ type: "bar", x: centers, y: counts, width: 0.9 * width, marker, hovertemplate }], {
    hovermode: "closest",
    xaxis: { tickformat: "+.2~%", rangemode: "tozero" },
    yaxis: { title: { text: "streams" }, dtick: Math.max(...counts) < 5 ? 1 : undefined },
  });
}

// An expert keeps its color from stream to stream, unless another on the same chart has it.
const assignedColors = new Map();
function assignColors(experts) {
  const free = new Set(PALETTE);
  const reused = experts.map((expert) => free.delete(assignedColors.get(expert)) && assignedColors.get(expert));
  return experts.map((expert, index) => {
    const [color] = reused[index] ? [reused[index]] : free;
    free.delete(color);
    if (!assignedColors.has(expert)) assignedColors.set(expert, color);
    return color;
  });
}

function drawWeights({ weights: { experts, others, areNonNegative }, level }, x, xaxis) {
  const colors = assignColors(experts.map(([name]) => name));
  const parts = experts.map(([name, y], index) => [formatLabel(name), y, colors[index]]);
  if (others) parts.push([`${others[0]} more`, others[1], "#d5dae1"]);
  const stacked = areNonNegative && x.length > 1;
  const traces = parts.map(([name, y, color]) => ({
    ...createLine(name, x, y, { color, width: stacked ? 0 : 1.5 }),
    ...(stacked && { stackgroup: "all", fillcolor: color }),
  }));
  getElement("weights-caption").textContent =
    `How much each expert counted in the blend${level === null ? "" : ", averaged over quantile levels"}.`;
  const legend = innerWidth > 760 ? { legend: {} } : {};
  drawChart("weights", traces, { xaxis, yaxis: { tickformat: ".0%", hoverformat: ".1%" }, ...legend });
}

function drawLosses({ excessLosses, finalExcessLosses, bestExpert, bestExpertSleeps }, x, xaxis) {
  const ends = Object.entries(finalExcessLosses).filter(([, total]) => total !== null);
  const traces = [
    createLine(data.rule, x, excessLosses.blend, { color: BETTER, width: 2.5 }),
    createLine("median", x, excessLosses.median, { color: GREY, width: 1.5 }),
    createLine(`best expert: ${formatLabel(bestExpert, 20)}`, x, excessLosses.expert, { color: PALETTE[5], width: 1.5 }),
    ...ends.map(([name, total], index) => ({
      name: name === "best_mix" ? "best fixed mix" : name,
      x: x.slice(-1),
      y: [total],
      mode: "markers",
      marker: name === "best_mix" ? { symbol: "diamond", color: INK } : { color: PALETTE[index % 5] },
      cliponaxis: false,
    })),
  ];
  const caveat = bestExpertSleeps ? " Where the expert slept, its line follows the blend's." : "";
  getElement("losses-caption").textContent = `A line falls while it beats the mean.${caveat}`;
  drawChart("losses", traces, { xaxis });
}

function drawRegret({ regret, bound, rejectedCount }, x, xaxis) {
  const traces = [createLine("regret", x, regret, { color: BETTER, width: 2.5 })];
  const isBounded = bound.at(-1) !== null || bound.filter((limit) => limit !== null).length > 1;
  if (isBounded) traces.push(createLine("bound", x, bound, { color: WORSE, width: 1.5, dash: "dash" }));
  const caveat = !isBounded
    ? " No theorem bounds it for these settings and data."
    : bound.at(-1) === null
      ? " The bound ends where its assumptions do."
      : "";
  const rejected = rejectedCount ? ` Rejected outcomes, which are left out: ${rejectedCount.toLocaleString("en")}.` : "";
  getElement("regret-caption").textContent = `Loss beyond the best expert's so far; below zero beats all.${caveat}${rejected}`;
  drawChart("regret", traces, { xaxis, showlegend: true });
}

function drawValues({ bands, blend, level, outcomes, roundCount }, x, xaxis) {
  const bandTraces = bands.flatMap(([fraction, low, high]) => {
    const name = `${formatPercent(fraction)} interval`;
    const createEdge = (y) => ({ ...createLine(name, x, y, { width: 0, color: BETTER }), legendgroup: name });
    return [
      { ...createEdge(low), showlegend: false },
      { ...createEdge(high), fill: "tonexty", fillcolor: "rgba(11, 122, 117, 0.16)" },
    ];
  });
  const middle = createLine(level === null ? "blend" : `${level} quantile`, x, blend, { color: BETTER, width: 1.5 });
  const marker = { color: INK, size: x.length > 200 ? 3 : 4 };
  getElement("values-caption").textContent =
    `${roundCount > x.length ? `${x.length} evenly spaced rounds of ${roundCount.toLocaleString("en")}. ` : ""}` +
    "Drag to zoom, and double-click to go back.";
  const outcomeTrace = { name: "outcome", x, y: outcomes, mode: "markers", marker, cliponaxis: false };
  drawChart("values", [...bandTraces, middle, outcomeTrace], { xaxis });
}

function drawCoverage({ coverage }) {
  const createCurve = (name, pairs, color) => ({
    ...createLine(name, pairs.map(([nominal]) => nominal), pairs.map(([, fraction]) => fraction), { color }),
    mode: "lines+markers",
  });
  const diagonal = { ...createLine("ideal", [0, 1], [0, 1], { color: GREY, dash: "dot", width: 1 }), hoverinfo: "skip" };
  const all = data.streams.length > 1 ? [createCurve("all streams", data.coverage, PALETTE[1])] : [];
  const axis = { tickformat: ".0%", range: [0, 1.02] };
  drawChart("coverage", [diagonal, ...all, createCurve("this stream", coverage, BETTER)], { xaxis: axis, yaxis: axis });
}

function buildAxis({ type, values }) {
  if (type === "category") return [values.map((value) => formatLabel(value, Infinity)), { type, nticks: 5, tickangle: 0 }];
  const x = type === "date" ? values.map((time) => new Date(time).toISOString().slice(0, -1)) : values;
  return [x, { type, range: [x[0], x.at(-1)], zeroline: false, exponentformat: "none" }];
}

function drawSelected() {
  const chart = data.charts[getElement("selected").selectedIndex];
  const [x, xaxis] = buildAxis(chart.axis);
  const scoredX = chart.scoredIndices.map((index) => x[index]);
  drawWeights(chart, x, xaxis);
  drawLosses(chart, scoredX, xaxis);
  drawRegret(chart, scoredX, xaxis);
  drawValues(chart, x, xaxis);
  if (getElement("coverage")) drawCoverage(chart);
}

function createStreamLink(name) {
  const index = data.charts.findIndex((chart) => chart.name === name);
  if (index < 0) return name;
  const onclick = () => {
    getElement("selected").selectedIndex = index;
    drawSelected();
  };
  return Object.assign(document.createElement("a"), { href: "#detail", textContent: name, onclick });
}

function listStreams(maxRowCount) {
  const query = getElement("search").value.trim().toLowerCase();
  const matches = data.streams.filter(([name]) => name.toLowerCase().includes(query));
  getElement("streams").replaceChildren();
  for (const [name, rounds, loss, ...rest] of matches.slice(0, maxRowCount)) {
    const row = getElement("streams").insertRow();
    const addCell = (content, className = "") => Object.assign(row.insertCell(), { className }).append(content);
    [createStreamLink(name), rounds.toLocaleString("en"), loss].forEach((content) => addCell(content));
    rest.slice(0, -1).forEach((ratio) => addCell(formatChange(ratio), getRatioClass(ratio)));
    addCell(rest.at(-1), "text");
  }
  Object.assign(getElement("more"), {
    hidden: matches.length <= maxRowCount,
    textContent: `Show more of the ${matches.length.toLocaleString("en")}`,
    onclick: () => listStreams(maxRowCount + 100),
  });
}

if (getElement("scores")) drawScores();
if (getElement("histogram") && data.histogram) drawHistogram();
if (getElement("selected")) {
  getElement("selected").append(...data.charts.map(({ name, ratio }) => new Option(`${name} (${formatChange(ratio)})`)));
  getElement("selected").onchange = drawSelected;
  drawSelected();
}
if (getElement("streams")) {
  getElement("search").oninput = () => listStreams(INITIAL_ROW_COUNT);
  listStreams(INITIAL_ROW_COUNT);
}
