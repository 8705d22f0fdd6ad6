// A subject's slots, as a curve and as a heat map of days by hours.

/** A curve's slots from one day to another, each with its day's place and its minute on the wall clock. */
function slotsBetween(curve, first, last) {
  const slots = { first, values: [], day: [], minute: [], estimated: [], starts: [] };
  const isEstimate = new Uint8Array(curve.values.length);
  for (const [begin, end] of curve.estimated) isEstimate.fill(1, begin, end);
  const regular = Array.from({ length: 1440 / curve.minutes }, (_, at) => at * curve.minutes);
  const offset = daysFrom(curve.first, first), days = daysFrom(first, last) + 1;
  for (let place = 0, at = 0; place < offset + days; place++) {
    if (place >= offset) slots.starts.push(slots.values.length);
    for (const minute of curve.clock[place] ?? regular) {
      if (place >= offset) {
        slots.values.push(curve.values[at]);
        slots.estimated.push(isEstimate[at]);
        slots.day.push(place - offset);
        slots.minute.push(minute);
      }
      at++;
    }
  }
  slots.starts.push(slots.values.length);
  return slots;
}

const clockText = (minutes) => [Math.floor(minutes / 60), minutes % 60].map((part) => String(part).padStart(2, "0")).join(":");
const slotText = (slots, at) => `${addDays(slots.first, slots.day[at])}${slots.starts[1] > 1 ? ` ${clockText(slots.minute[at])}` : ""}`;

/** Where a local time lies among the slots, held to their ends. */
function slotOf(slots, time) {
  const day = daysFrom(slots.first, time.slice(0, 10));
  if (day < 0 || day >= slots.starts.length - 1) return day < 0 ? 0 : slots.values.length;
  const minutes = 60 * time.slice(11, 13) + Number(time.slice(14, 16));
  const later = slots.minute.slice(slots.starts[day], slots.starts[day + 1]).findLastIndex((own) => own <= minutes);
  return slots.starts[day] + Math.max(later, 0);
}

/** Steps, where each slot has room. Where several share a pixel it spans their lowest to their highest, so no peak is lost. */
function curvePath(slots, x, y, wantsEstimates) {
  const perPixel = Math.max(1, Math.floor(1 / (x(1) - x(0))));
  const parts = [];
  for (let at = 0, isJoined = false; at < slots.values.length; at += perPixel) {
    const end = Math.min(at + perPixel, slots.values.length);
    const own = slots.values.slice(at, end).filter((value, step) => value != null && slots.estimated[at + step] === wantsEstimates);
    if (own.length) {
      const [from, ...rest] = [own[0], ...(own.length > 1 ? [...extremes(own), own.at(-1)] : [])].map((value) => y(value).toFixed(1));
      parts.push(`${isJoined ? "L" : "M"}${x(at).toFixed(1)} ${from}${rest.map((place) => `V${place}`).join("")}H${x(end).toFixed(1)}`);
    }
    isJoined = own.length > 0;
  }
  return parts.join("");
}

const markText = (mark) => `${kindName(mark.kind)}: ${mark.sign}/${mark.part}, ${markSpan(mark)}`;
function markSpan({ since, until, is_anomaly }) {
  if (is_anomaly) return span(since.slice(0, 10), addDays(until.slice(0, 10), -1));
  return span(minute(since), minute(until ?? since));
}

function curveChart(row, curve, slots, marks) {
  const count = slots.values.length, readout = h("div", { class: "readout soft" });
  const peak = slots.values.indexOf(extremes(slots.values)[1]);
  const valueText = (at) => (slots.values[at] == null ? t("no value") : amount(slots.values[at], curve.unit));
  const box = chart(t("Curve"), 280, (width, height) => {
    const [top, bottom] = [30, height - 18];
    const { y, left, marks: axis } = valueAxis(slots.values, width, top, bottom);
    const x = (at) => left + ((width - left) * at) / count;
    const under = ({ offsetX }) => Math.min(Math.max(Math.floor(((offsetX - left) / (width - left)) * count), 0), count - 1);
    const show = (at) => readout.replaceChildren(between(" · ", [slotText(slots, at), valueText(at), slots.estimated[at] && t("Estimated or repaired")]).join(""));
    const drawMark = (mark) => {
      const [begin, end] = [x(slotOf(slots, mark.since)), x(slotOf(slots, mark.until ?? mark.since))];
      const title = s("title", {}, markText(mark));
      if (!mark.is_anomaly) return s("path", { class: "event", d: `M${begin - 5} 17h10l-5 9z`, fill: colour("ink") }, title);
      return s("rect", { class: "anomaly", x: begin, width: Math.max(end - begin, 2), y: top, height: bottom - top, fill: colour("alarm"), opacity: 0.12 }, title);
    };
    const line = (name, flag) => s("path", { class: name, d: curvePath(slots, x, y, flag), fill: "none", stroke: colour(name), "stroke-width": flag ? 2.2 : 1.2 });
    return [
      axis, dayAxis(slots.first, slots.starts.length - 1, (day) => x(slots.starts[day]), bottom),
      s("text", { x: 0, y: 12 }, curve.unit), marks.map(drawMark), line("measured", 0), line("estimated", 1),
      s("circle", { cx: x(peak + 0.5), cy: y(slots.values[peak]), r: 3.5, fill: colour("alarm") }),
      s("text", { class: "halo peak", x: width, y: 12, "text-anchor": "end" }, t("Peak {0} at {1}", valueText(peak), slotText(slots, peak))),
      s("rect", {
        x: left, y: top, width: width - left, height: bottom - top, fill: "transparent", cursor: "pointer",
        onpointermove: (event) => show(under(event)),
        onclick: (event) => { location.hash = explainOf(row, addDays(slots.first, slots.day[under(event)])); },
      }),
    ];
  });
  return [box, readout, legend(
    [colour("measured"), t("Measured")],
    slots.estimated.includes(1) && [colour("estimated"), t("Estimated or repaired")],
    marks.some((mark) => !mark.is_anomaly) && [colour("ink"), t("Event")],
    marks.some((mark) => mark.is_anomaly) && ["#f0cfcb", t("Anomaly")],
    slots.values.includes(null) && ["white", t("A break is time with no value.")])];
}

const HEAT = ["#f1f6fb", "#d3e3f3", "#aecbe8", "#82add9", "#5a8fc7", "#3a6fae", "#255290", "#15386b"];

function heatMap(curve, slots) {
  const days = slots.starts.length - 1;
  const [sums, counts] = [new Float64Array(24 * days), new Uint8Array(24 * days)];
  slots.values.forEach((value, at) => {
    const cell = 24 * slots.day[at] + Math.floor(slots.minute[at] / 60);
    if (value != null) [sums[cell], counts[cell]] = [sums[cell] + value, counts[cell] + 1];
  });
  const means = Array.from(sums, (sum, cell) => (counts[cell] ? sum / counts[cell] : null));
  const [low, high] = extremes(means);
  const shade = (mean) => Math.min(Math.floor(((mean - low) / (high - low || 1)) * HEAT.length), HEAT.length - 1);
  const box = chart(t("Days by hours"), 24 * 8 + 24, (width) => {
    const x = (day) => 40 + ((width - 40) * day) / days;
    const paths = HEAT.map(() => []), cell = `h${(x(1) - x(0)).toFixed(2)}v8h${(x(0) - x(1)).toFixed(2)}z`;
    means.forEach((mean, at) => mean != null && paths[shade(mean)].push(`M${x(Math.floor(at / 24)).toFixed(2)} ${6 + 8 * (at % 24)}${cell}`));
    return [
      s("rect", { x: 40, y: 6, width: width - 40, height: 192, fill: "#f8e3c9" }),
      paths.map((cells, at) => s("path", { class: "heat", d: cells.join(""), fill: HEAT[at], "shape-rendering": "crispEdges" })),
      [0, 6, 12, 18].map((hour) => s("text", { x: 0, y: 12 + 8 * hour }, clockText(60 * hour))),
      dayAxis(slots.first, days, x, 198),
    ];
  });
  return [box, legend([HEAT[0], amount(low, curve.unit)], [HEAT.at(-1), amount(high, curve.unit)], means.includes(null) && ["#f8e3c9", t("no value")])];
}

function weekSteps(week) {
  const [earliest, latest] = isLive ? [frame.oldest, frame.newest] : [frame.first, frame.last];
  const step = (day, text) => h("a", { class: "button", href: addDays(day, 6) >= earliest && day <= latest ? here({ week: day }) : null }, text);
  return h("div", { class: "steps" },
    h("a", { class: "button", href: here({ week: null }), "aria-current": !week && "true" }, t("Whole period")),
    week ? [step(addDays(week, -7), t("‹ Week before")), step(addDays(week, 7), t("Week after ›")), h("b", {}, span(week, addDays(week, 6)))]
      : [step(monday(frame.first), t("First week")), step(monday(frame.last), t("Last week"))]);
}

async function curveSections(row, week) {
  const ofPeriod = await ask("curve", keyOf(row));
  if (!ofPeriod) return section(t("Curve"), note(t("This file leaves this curve out.")), h("code", {}, "meterlake report --serve"));
  const curve = week ? await ask("curve", keyOf(row), { first: week, last: addDays(week, 6) }) : ofPeriod;
  const [first, last] = week ? [[week, curve.first].sort()[1], [addDays(week, 6), curve.last].sort()[0]] : [curve.first, curve.last];
  const slots = slotsBetween(curve, first, last), all = week ? slotsBetween(ofPeriod, ofPeriod.first, ofPeriod.last) : slots;
  const hasValues = ({ values }) => values.some((value) => value != null);
  const marks = curve.marks.items.filter((mark) => mark.since.slice(0, 10) <= last && (mark.until ?? mark.since) > `${first}T00:00:00`);
  const listed = { count: marks.length + curve.marks.count - curve.marks.items.length, items: marks, isCapped: true };
  const isCoarse = row.collect_cycle > 1.2 * 60 * curve.minutes;
  return [
    section(t("Curve"), weekSteps(week),
      hasValues(slots) ? curveChart(row, curve, slots, marks) : note(t("No figures on these days.")),
      isCoarse && note(t("It is read every {0}. The shape between readings is not measured.", duration(row.collect_cycle / 3600))),
      marks.length > 0 && eventTable(listed, 5)),
    hasValues(all) && curve.minutes <= 60 && section(t("Days by hours"), heatMap(ofPeriod, all)),
  ];
}
