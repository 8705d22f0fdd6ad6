// Draws the report's charts from the JSON in the page.
const data = JSON.parse(document.getElementById("charts").textContent);
const BLUE = "#2f6fb3", ORANGE = "#e8842c";
const PALETTE = [BLUE, "#3a9d8f", "#c9a227", "#8a6bbe", "#c8553d", "#6c8a3a", "#7b8794"];

// Plotly reads some HTML in labels, and names are the user's text.
const plain = (text) => String(text).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

function draw(id, traces, layout) {
  const shared = { font: { family: getComputedStyle(document.body).fontFamily }, margin: { l: 60, r: 16, t: 10, b: 40 } };
  Plotly.react(id, traces, { ...shared, ...layout }, { responsive: true, displayModeBar: false });
}

function drawTree(tree, index) {
  const place = new Map(tree.nodes.map((node, at) => [node.node_sign, at]));
  const flows = tree.nodes.filter((node) => place.has(node.parent) && node.usage > 0);
  if (!flows.length) return;
  let branch = -1;
  const colours = tree.nodes.map((node) => (node.depth ? PALETTE[(branch += node.depth === 1) % PALETTE.length] : "#44546a"));
  const sankey = {
    type: "sankey",
    valueformat: ",.1f",
    valuesuffix: ` ${plain(tree.nodes[0].unit ?? "")}`,
    node: { label: tree.nodes.map((node) => plain(node.label)), color: colours, pad: 14, thickness: 14, align: "left", line: { width: 0 } },
    link: {
      source: flows.map((node) => place.get(node.parent)),
      target: flows.map((node) => place.get(node.node_sign)),
      value: flows.map((node) => node.usage),
      color: flows.map((node) => `${colours[place.get(node.node_sign)]}44`),
    },
  };
  draw(`tree${index}`, [sankey], { height: Math.max(340, 18 * flows.length), margin: { l: 8, r: 8, t: 14, b: 14 } });
}

function drawCurve(curve) {
  const { times, values, estimated } = curve;
  const beside = (at) => estimated[at] || estimated[at - 1];
  const line = (name, color, y) => ({ x: times, y, name, mode: times.length > 2 ? "lines" : "markers", line: { color, width: 1.6, shape: "hv" } });
  const measured = values.map((value, at) => (estimated[at] && (estimated[at - 1] ?? true) ? null : value));
  const traces = [line("measured", BLUE, measured), line("estimated", ORANGE, values.map((value, at) => (beside(at) ? value : null)))];
  draw("curve", traces, { height: 320, showlegend: false, yaxis: { title: { text: plain(curve.unit) }, rangemode: "tozero" } });
}

function drawCalendar(days) {
  const monday = (day) => new Date(Date.parse(day) - ((new Date(day).getUTCDay() + 6) % 7) * 864e5).toISOString().slice(0, 10);
  const weeks = [...new Set(days.map((row) => monday(row.day)))];
  const names = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"];
  const grid = () => weeks.map(() => Array(7).fill(null));
  const share = grid(), text = grid();
  for (const row of days) {
    const week = weeks.indexOf(monday(row.day)), weekday = (new Date(row.day).getUTCDay() + 6) % 7;
    share[week][weekday] = 100 * row.completeness;
    text[week][weekday] = `${row.day.slice(5)} · ${Math.floor(1000 * row.completeness) / 10}%`;
  }
  const colorscale = [[0, "#e06c5a"], [0.8, "#f3c969"], [0.98, "#dcedc8"], [1, "#a9d8a0"]];
  const map = { type: "heatmap", x: names, y: weeks, z: share, text: text.map((row) => row.map((cell) => cell ?? "")), texttemplate: "%{text}" };
  const look = { zmin: 0, zmax: 100, colorscale, showscale: false, xgap: 3, ygap: 3, hoverinfo: "skip" };
  const axes = { xaxis: { side: "top", showgrid: false, ticks: "" }, yaxis: { type: "category", autorange: "reversed", visible: false } };
  draw("calendar", [{ ...map, ...look }], { ...axes, height: 34 + 34 * weeks.length, margin: { l: 0, r: 0, t: 28, b: 0 } });
}

function drawSystems(rows) {
  const traces = [...new Set(rows.map((row) => row.period))].sort().map((period, at) => {
    const own = rows.filter((row) => row.period === period);
    return { type: "bar", orientation: "h", name: period, y: own.map((row) => plain(row.label)), x: own.map((row) => row.amount), marker: { color: PALETTE[at % PALETTE.length] } };
  });
  const height = 70 + 28 * new Set(rows.map((row) => row.label)).size;
  draw("systems", traces, { barmode: "stack", height, showlegend: true, yaxis: { automargin: true, autorange: "reversed", type: "category" } });
}

data.trees.forEach(drawTree);
const choice = document.getElementById("curve-choice");
data.curves.forEach((curve, at) => choice.add(new Option(curve.label, at)));
choice.onchange = () => drawCurve(data.curves[choice.value]);
if (data.curves.length) drawCurve(data.curves[0]);
if (data.calendar.length) drawCalendar(data.calendar);
if (data.systems.length) drawSystems(data.systems);
