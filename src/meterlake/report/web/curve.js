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
function curvePath(slots, [from, until], x, y, wantsEstimates) {
  const perPixel = Math.max(1, Math.floor(1 / (x(1) - x(0))));
  const parts = [];
  for (let at = from, isJoined = false; at < until; at += perPixel) {
    const end = Math.min(at + perPixel, until);
    const own = slots.values.slice(at, end).filter((value, step) => value != null && slots.estimated[at + step] === wantsEstimates);
    if (own.length) {
      const [start, ...rest] = [own[0], ...(own.length > 1 ? [...extremes(own), own.at(-1)] : [])].map((value) => y(value).toFixed(1));
      parts.push(`${isJoined ? "L" : "M"}${x(at).toFixed(1)} ${start}${rest.map((place) => `V${place}`).join("")}H${x(end).toFixed(1)}`);
    }
    isJoined = own.length > 0;
  }
  return parts.join("");
}

const markText = (mark) => `${kindName(mark.kind)}: ${nameOf(mark)}, ${markSpan(mark)}`;
function markSpan({ since, until, is_anomaly }) {
  if (is_anomaly) return span(since.slice(0, 10), addDays(until.slice(0, 10), -1));
  return span(minute(since), minute(until ?? since));
}

/** Labels for the days in view, or for their hours if there are few. */
function timeAxis(slots, [from, until], x, y) {
  const [first, last] = [slots.day[from], slots.day[until - 1]];
  if (last - first > 2 || slots.starts[1] === 1) {
    const begin = first + (slots.starts[first] < from);
    return dayAxis(addDays(slots.first, begin), last + 1 - begin, (day) => x(Math.min(slots.starts[begin + day], until)), y);
  }
  const marks = [];
  for (let at = from, free = 0; at < until && x(at) + 36 <= x(until); at++) {
    const step = [15, 60, 180, 360, 720, 1440].find((minutes) => (minutes / (slots.minute[1] || 1440)) * (x(1) - x(0)) >= 48) ?? 1440;
    if (slots.minute[at] % step || x(at) < free) continue;
    marks.push(s("line", { class: "grid", x1: x(at), x2: x(at), y1: y, y2: y + 14 }));
    marks.push(s("text", { x: x(at) + 2, y: y + 14 }, slots.minute[at] ? clockText(slots.minute[at]) : addDays(slots.first, slots.day[at]).slice(5)));
    free = x(at) + 40;
  }
  return marks;
}

const FEWEST_SLOTS = 8;
const DRAG_PIXELS = 6;

/** One or more curves of one unit. Dragging across a stretch zooms in on it, and a click on a lone curve explains the day. */
function curveChart(lines, { marks = [], height = 280, explains = lines.length === 1 } = {}) {
  const [{ row, curve, slots }] = lines, count = slots.values.length, readout = h("div", { class: "readout soft" });
  const valueText = (line, at) => (line.slots.values[at] == null ? t("no value") : amount(line.slots.values[at], curve.unit));
  let view = [0, count];
  const zoom = (from, length) => {
    const size = Math.min(Math.max(Math.round(length), FEWEST_SLOTS), count), begin = Math.min(Math.max(Math.round(from), 0), count - size);
    view = [begin, begin + size];
    drawAgain(box);
  };
  const box = chart(t("Curve"), height, (width) => {
    const [top, bottom] = [30, height - 18], [from, until] = view, seen = slots.values.slice(from, until);
    const { y, left, marks: axis } = valueAxis(lines.flatMap((line) => extremes(line.slots.values.slice(from, until)).filter(Number.isFinite)), width, top, bottom);
    const x = (at) => left + ((width - left) * (at - from)) / (until - from);
    const across = (event) => event.clientX - box.getBoundingClientRect().left;
    const under = (pixel) => Math.min(Math.max(from + Math.floor(((pixel - left) / (width - left)) * (until - from)), from), until - 1);
    const tell = (at) => readout.replaceChildren(between(" · ", [slotText(slots, at),
      ...lines.map((line) => between(" ", [lines.length > 1 && nameOf(line.row), valueText(line, at), line.slots.estimated[at] && `(${t("Estimated or repaired")})`]).join(""))]).join(""));
    const drawMark = (mark) => {
      const [begin, end] = [slotOf(slots, mark.since), slotOf(slots, mark.until ?? mark.since)], title = s("title", {}, markText(mark));
      if (end < from || begin > until) return null;
      const [start, stop] = [x(Math.max(begin, from)), x(Math.min(end, until))];
      if (!mark.is_anomaly) return s("path", { class: "event", d: `M${start - 5} 17h10l-5 9z`, fill: colour("ink") }, title);
      return s("rect", { class: "anomaly", x: start, width: Math.max(stop - start, 2), y: top, height: bottom - top, fill: colour("alarm"), opacity: 0.12 }, title);
    };
    const path = (line, name, flag) => s("path", {
      class: name, d: curvePath(line.slots, view, x, y, flag), fill: "none", stroke: line.fill ?? colour(name), "stroke-width": flag ? 2.2 : 1.2, "stroke-dasharray": flag && line.fill ? "3 3" : null,
    });
    const peak = from + seen.indexOf(extremes(seen)[1]), band = s("rect", { y: top, height: bottom - top, width: 0, fill: colour("measured"), opacity: 0.15 });
    let pressed = null;
    const release = (event) => {
      const [start, stop] = [pressed ?? across(event), across(event)].sort((a, b) => a - b);
      if (stop - start >= DRAG_PIXELS) zoom(under(start), under(stop) + 1 - under(start));
      else if (explains && pressed != null) location.hash = explainOf(row, addDays(slots.first, slots.day[under(start)]));
      pressed = null;
    };
    return [
      axis, timeAxis(slots, view, x, bottom), s("text", { x: 0, y: 12 }, curve.unit), marks.map(drawMark),
      lines.map((line) => [path(line, "measured", 0), path(line, "estimated", 1)]), band,
      lines.length === 1 && peak >= from && [
        s("circle", { cx: x(peak + 0.5), cy: y(slots.values[peak]), r: 3.5, fill: colour("alarm") }),
        s("text", { class: "halo peak", x: width, y: 12, "text-anchor": "end" }, t("Peak {0} at {1}", valueText(lines[0], peak), slotText(slots, peak))),
      ],
      s("rect", {
        class: "plot", x: left, y: top, width: width - left, height: bottom - top, fill: "transparent", cursor: "crosshair",
        onpointerdown: (event) => { pressed = across(event); event.target.setPointerCapture(event.pointerId); },
        onpointermove: (event) => {
          tell(under(across(event)));
          if (pressed != null) filled(band, { x: Math.min(pressed, across(event)), width: Math.abs(across(event) - pressed) }, []);
        },
        onpointerup: release, onpointercancel: () => { pressed = null; band.setAttribute("width", 0); },
      }),
    ];
  });
  const control = (text, title, shift, times) => h("button", {
    type: "button", class: "quiet", title, "aria-label": title, onclick: () => zoom(view[0] + shift * (view[1] - view[0]), times * (view[1] - view[0])),
  }, text);
  const shown = () => [["time", ...lines.flatMap((line) => [`${fullName(line.row)} (${curve.unit ?? ""})`, "estimated"])],
    ...slots.values.slice(...view).map((_, step) => [slotText(slots, view[0] + step), ...lines.flatMap((line) => [line.slots.values[view[0] + step], line.slots.estimated[view[0] + step]])])];
  return [box, readout, legend(
    ...(lines[0].fill ? lines.map((line) => [line.fill, fullName(line.row)]) : [[colour("measured"), t("Measured")]]),
    lines.some((line) => line.slots.estimated.includes(1)) && (lines[0].fill ? h("span", {}, t("Dashed: estimated or repaired")) : [colour("estimated"), t("Estimated or repaired")]),
    marks.some((mark) => !mark.is_anomaly) && [colour("ink"), t("Event")],
    marks.some((mark) => mark.is_anomaly) && ["#f0cfcb", t("Anomaly")],
    slots.values.includes(null) && h("span", {}, t("A break is time with no value.")),
    h("span", { class: "controls" }, control("‹", t("Earlier"), -0.5, 1), control("+", t("Zoom in"), 0.25, 0.5), control("−", t("Zoom out"), -0.5, 2), control("›", t("Later"), 0.5, 1),
      downloadButton(t("Curve"), shown)))];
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
      hasValues(slots) ? curveChart([{ row, curve, slots }], { marks }) : note(t("No figures on these days.")),
      h("p", { class: "screen-only" }, link(compareOf([row]), t("Compare with other meters ›"))),
      isCoarse && note(t("It is read every {0}. The shape between readings is not measured.", duration(row.collect_cycle / 3600))),
      marks.length > 0 && eventTable(listed, 5)),
    hasValues(all) && curve.minutes <= 60 && section(t("Days by hours"), heatMap(ofPeriod, all)),
  ];
}
