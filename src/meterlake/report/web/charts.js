// Charts are SVG, drawn for the width that they have, so their text keeps its size on a phone and on paper.

const colour = (name) => `var(--${name})`;
const PRINTED_WIDTH = 700;
const KEPT_ENDING = 7;

/** Moves a label that sticks out of its chart back in. One that is wider than the chart loses its middle, and is whole in its tooltip. */
function keepInside(label, width) {
  const whole = label.textContent, letters = [...whole];
  for (let kept = letters.length - KEPT_ENDING - 1; kept > 0 && label.getBBox().width > width; kept--) {
    label.replaceChildren(`${letters.slice(0, kept).join("")}…${letters.slice(-KEPT_ENDING).join("")}`, s("title", {}, whole));
  }
  const box = label.getBBox(), shift = Math.max(-box.x, Math.min(0, width - box.x - box.width));
  if (shift) label.setAttribute("transform", `translate(${shift} 0)`);
}

function drawAgain(box, width = box.drawnWidth) {
  box.replaceChildren(box.draw((box.drawnWidth = width)));
  for (const label of box.querySelectorAll("text")) keepInside(label, width);
}

const redraw = (box, width) => width > 0 && width !== box.drawnWidth && drawAgain(box, width);
const resized = new ResizeObserver((entries) => entries.forEach(({ target }) => (target.isConnected ? redraw(target, Math.round(target.clientWidth)) : target.drawnWidth && resized.unobserve(target))));

function chart(title, height, draw) {
  const box = h("div", { class: "chart", style: `min-height: ${height}px` });
  box.draw = (width) => s("svg", { viewBox: `0 0 ${width} ${height}`, role: "group", "aria-label": title }, draw(width, height));
  resized.observe(box);
  return box;
}

// No resize is reported for paper, so each chart is drawn for the width that it will have there.
function drawAll(widthOf) {
  for (const box of document.querySelectorAll(".chart")) redraw(box, Math.round(widthOf(box)));
}
addEventListener("beforeprint", () => drawAll((box) => PRINTED_WIDTH / (box.closest(".cards, .pair")?.children.length > 1 ? 2.2 : 1)));
addEventListener("afterprint", () => drawAll((box) => box.clientWidth));

const legend = (...entries) =>
  h("div", { class: "legend" }, entries.filter(Boolean).map((entry) => (Array.isArray(entry) ? h("span", {}, h("i", { style: `background: ${entry[0]}` }), entry[1]) : entry)));

function extremes(values) {
  let [low, high] = [Infinity, -Infinity];
  for (const value of values) if (value != null) [low, high] = [Math.min(low, value), Math.max(high, value)];
  return [low, high];
}

/** A value axis that includes zero, with round ticks. The plot lies between `left` and the chart's right edge. */
function valueAxis(values, width, top, bottom) {
  const [least, most] = extremes([0, ...extremes(values).filter(Number.isFinite)]);
  const rough = (most - least || 1) / (bottom - top > 120 ? 5 : 4);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 2.5, 5, 10].find((times) => power * times >= rough);
  const [first, last] = [Math.floor(least / step), Math.max(Math.ceil(most / step), least < 0 ? 0 : 1)];
  const ticks = Array.from({ length: last - first + 1 }, (_, at) => (first + at) * step);
  const y = (value) => bottom - ((value / step - first) / (last - first)) * (bottom - top);
  const left = 10 + 7 * Math.max(...ticks.map((tick) => number(tick).length));
  const marks = ticks.map((tick) => [
    s("line", { class: "grid", x1: left, x2: width, y1: y(tick), y2: y(tick) }),
    s("text", { x: left - 5, y: y(tick) + 4, "text-anchor": "end" }, number(tick)),
  ]);
  return { y, left, marks };
}

/** Labels for as many of `count` days as fit. `x` gives where a day begins. */
function dayAxis(first, count, x, y) {
  const isLong = count > 200;
  const every = Math.ceil(count / ((x(count) - x(0)) / (isLong ? 90 : 44)));
  const stride = every > 4 ? 7 * Math.ceil(every / 7) : every;
  const marks = [];
  for (let at = 0; at < count && x(at) + (isLong ? 70 : 36) <= x(count); at += stride) {
    marks.push(s("line", { class: "grid", x1: x(at), x2: x(at), y1: y, y2: y + 14 }));
    marks.push(s("text", { x: x(at) + 2, y: y + 14 }, addDays(first, at).slice(isLong ? 0 : 5)));
  }
  return marks;
}

function dayState(days, at) {
  return days.measured[at] < days.coverage[at] - 1e-3 ? "estimated" : days.coverage[at] < 0.99 ? "partial" : "measured";
}

/** A bar for each day, which opens its explanation, and the baseline as a line. */
function dayBars(row, days, height) {
  const count = days.value.length;
  const states = new Set(days.value.map((value, at) => value != null && dayState(days, at)));
  const hasBaseline = days.expected.some((value) => value != null);
  const bars = chart(t("Each day"), height, (width) => {
    const { y, left, marks } = valueAxis([...days.value, ...days.expected], width, 8, height - 18);
    const x = (at) => left + ((width - left) * at) / count;
    const thickness = (x(1) - x(0)) * (count > 100 ? 1 : 0.8);
    const bar = (value, at) => {
      const day = addDays(frame.first, at);
      const box = { x: x(at), width: thickness, y: Math.min(y(0), y(value)), height: Math.max(Math.abs(y(value) - y(0)), 1) };
      const title = s("title", {}, `${day}: ${amount(value, row.unit)} · ${sharesInWords(days.coverage[at], days.measured[at])}`);
      return s("a", { href: explainOf(row, day) }, s("rect", { ...box, fill: colour(dayState(days, at)) }, title));
    };
    const line = days.expected.map((value, at) =>
      value == null ? "" : `${days.expected[at - 1] == null ? "M" : "L"}${x(at)} ${y(value)}h${thickness}`).join("");
    return [
      marks, dayAxis(frame.first, count, x, height - 18),
      days.value.map((value, at) => value != null && bar(value, at)),
      s("path", { d: line, fill: "none", stroke: colour("baseline"), "stroke-width": 1.3, "pointer-events": "none" }),
    ];
  });
  return [bars, legend(
    [colour("measured"), row.measure === "mean" ? t("Daily mean") : t("Each day")],
    states.has("estimated") && [colour("estimated"), t("With estimates")],
    states.has("partial") && [colour("partial"), t("Partly missing")],
    hasBaseline && [colour("baseline"), t("Baseline")],
    downloadButton(nameOf(row), () => [["day", "value", "unit", "coverage", "measured_share", "baseline"],
      ...days.value.map((value, at) => [addDays(frame.first, at), value, row.unit, days.coverage[at], days.measured[at], days.expected[at]])]))];
}

/** The twelve months that end with the period's last, each beside the same month a year before. */
async function monthSection(row, isNamed) {
  const list = row.measure === "usage" && (await ask("months", keyOf(row)));
  if (!(list?.count > 1)) return null;
  const byMonth = new Map(list.items.map((one) => [one.month, one])), monthAt = (at) => addMonths(`${frame.last.slice(0, 7)}-01`, at - 11).slice(0, 7);
  const all = Array.from({ length: 12 }, (_, at) => ({ month: monthAt(at), now: byMonth.get(monthAt(at)), before: byMonth.get(monthAt(at - 12)) }));
  const months = all.slice(Math.min(all.findIndex((one) => one.now || one.before), 6));
  const isPart = (one) => one?.coverage < 0.99, height = 210;
  const bars = chart(t("Each month"), height, (width) => {
    const { y, left, marks } = valueAxis(list.items.map((one) => one.value), width, 18, height - 32);
    const room = (width - left) / months.length, thickness = room * 0.38;
    const bar = (one, x, fill) => one && s("a", { href: isLive ? here({ first: `${one.month}-01`, last: addDays(addMonths(`${one.month}-01`, 1), -1) }) : null },
      s("rect", { x, width: thickness, y: Math.min(y(0), y(one.value)), height: Math.max(Math.abs(y(one.value) - y(0)), 1), fill, opacity: isPart(one) ? 0.45 : 1 },
        s("title", {}, `${monthName(one.month)}: ${amount(one.value, row.unit)} · ${sharesInWords(one.coverage, one.measured)}`)));
    const group = ({ month, now, before }, at) => {
      const middle = left + room * (at + 0.5), label = (text, top, kind) => s("text", { x: middle, y: top, "text-anchor": "middle", class: kind }, text);
      const share = now && before?.value > 0 && !isPart(now) && !isPart(before) ? now.value / before.value - 1 : null;
      return [bar(before, middle - thickness, colour("earlier")), bar(now, middle, colour("measured")),
        label(room < 34 ? Number(month.slice(5)) : monthName(month, { month: "short" }), height - 18),
        (month.endsWith("-01") || (!at && !month.endsWith("-12"))) && label(month.slice(0, 4), height - 3),
        share != null && room >= 34 && label(`${share < 0 ? "−" : "+"}${Math.abs(100 * share).toFixed(0)}%`, y(Math.max(now.value, before.value)) - 4)];
    };
    return [marks, months.map(group)];
  });
  return section([t("Each month"), isNamed && ` · ${nameOf(row)}`], bars, legend(
    [colour("measured"), row.unit ?? t("Use")], months.some((one) => one.before) && [colour("earlier"), t("A year before")],
    months.some((one) => isPart(one.now) || isPart(one.before)) && [colour("partial"), t("Only a part of the month")],
    downloadButton(`${nameOf(row)} ${t("Each month")}`, () => rowsOf(list.items.map((one) => ({ ...one, unit: row.unit }))))));
}

const BRANCH_COLOURS = ["#2f6fb3", "#3a9d8f", "#c9a227", "#8a6bbe", "#c8553d", "#6c8a3a", "#7b8794"];
const MOST_BRANCHES = 12;

/** A tree's top levels as a flow diagram. `node.children` are its parts. */
function flow(root) {
  const drawn = (node) => {
    const parts = node.children.filter((child) => child.value > 0 && child.unit === root.unit).slice(0, MOST_BRANCHES);
    const rest = node.value - parts.reduce((sum, part) => sum + part.value, 0);
    const name = node.children.length > MOST_BRANCHES ? t("Further nodes") : t("Not in any part's figures");
    return parts.length && rest > 0.005 * root.value ? [...parts, { ...node, name, role: null, value: rest, children: [] }] : parts;
  };
  const room = (node, depth) => (depth && drawn(node).length ? drawn(node).reduce((sum, child) => sum + room(child, depth - 1), 0) : 1);
  const height = Math.max(200, 26 * room(root, 2) + 60);
  return chart(t("Where it went"), height, (width) => {
    const depth = width > 600 && drawn(root).some((child) => drawn(child).length) ? 2 : 1;
    const reach = (node, levels) => Math.max(node.value, levels ? drawn(node).reduce((sum, child) => sum + reach(child, levels - 1), 0) : 0);
    const scale = (height - 16 * room(root, depth) - 8) / reach(root, depth);
    const x = (level) => (level * (width - Math.min(240, 0.62 * width))) / depth;
    const shapes = [], labels = [];
    const place = (node, level, top, fill) => {
      const size = node.value * scale;
      shapes.push(s("rect", { x: x(level), y: top, width: 10, height: Math.max(size, 1), fill }));
      const text = s("text", { class: "halo", x: x(level) + 14, y: top + size / 2 + 4 }, `${nameOf(node)} ${percent(node.value / root.value)}`);
      if (level) labels.push(s("a", { href: pageOf(node) }, text));
      let [from, at] = [top, top];
      for (const [order, child] of level < depth ? drawn(node).entries() : []) {
        const [own, thickness] = [level ? fill : BRANCH_COLOURS[order % BRANCH_COLOURS.length], child.value * scale];
        const [begin, end] = [x(level) + 10, x(level + 1)], middle = (begin + end) / 2;
        const edge = (a, b, p, q) => `C${middle} ${a} ${middle} ${b} ${p} ${b}${q}`;
        const band = `M${begin} ${from}${edge(from, at, end, `v${thickness}`)}${edge(at + thickness, from + thickness, begin, "z")}`;
        shapes.push(s("path", { d: band, fill: own, opacity: 0.25 }));
        from += thickness;
        at = place(child, level + 1, at, own);
      }
      return Math.max(at, top + size + 16);
    };
    place(root, 0, 8, "#44546a");
    return [shapes, labels];
  });
}

/** For each day, the share of all points' time that was measured. */
function calendar(days) {
  const byMonth = Map.groupBy(days, ({ day }) => day.slice(0, 7));
  const tint = (share) => (share >= 0.995 ? "#cfe8c9" : share >= 0.9 ? "#f4ecb8" : share > 0 ? "#f6cf9c" : "#efb0a6");
  const cell = ({ day, measured }) =>
    h("div", { style: `grid-column: ${weekday(day) + 1}; background: ${tint(measured)}`, title: `${day}: ${percent(measured)}` },
      Number(day.slice(8)), h("small", {}, `${Math.floor(100 * measured + 1e-4)}%`));
  return h("div", { class: "months" }, [...byMonth].map(([month, own]) =>
    h("div", { class: "month" }, h("b", {}, month), t("Mo Tu We Th Fr Sa Su").split(" ").map((name) => soft(name)), own.map(cell))));
}
