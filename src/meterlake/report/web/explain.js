// Accounts for a figure of a day or of the period: through formulas and their operands, down to files and lines.

const OPENED_OPERANDS = 6;
/** Operands open by themselves until an explanation has drawn so many figures. */
const OPENED_FIGURES = 25;

// `range` is the first and last day explained. `linkDay` is what a link to another figure of that range asks for.
const isPeriod = ([first, last]) => first === frame.first && last === frame.last;
const linkDay = ([first, last]) => (first === last ? first : null);

function figureIn(row, days, range) {
  if (isPeriod(range)) return row;
  const [begin, end] = [daysFrom(frame.first, range[0]), daysFrom(frame.first, range[1]) + 1];
  const sum = (values) => values.slice(begin, end).reduce((total, value) => total + (value ?? 0), 0);
  const value = row.measure === "mean" ? sum(days.value.map((mean, at) => mean * days.coverage[at])) / sum(days.coverage) : sum(days.value);
  const hasValue = days.value.slice(begin, end).some((own) => own != null);
  return { value: hasValue ? value : null, coverage: sum(days.coverage) / (end - begin), measured: sum(days.measured) / (end - begin) };
}

function figureInWords(row, days, range) {
  if (!days && !isPeriod(range)) return null;
  const { value, coverage, measured } = figureIn(row, days, range);
  return value == null ? soft(t("no figures")) : [h("b", {}, amount(value, row.unit, 3)), " ", soft(`(${sharesInWords(coverage, measured)})`)];
}

/** The days of a range on which a formula or operand counts, or null. */
function narrowed({ since, until }, [first, last]) {
  const final = until && addDays(until.slice(0, 10), until.endsWith("T00:00:00") ? -1 : 0);
  const range = [since?.slice(0, 10) > first ? since.slice(0, 10) : first, final && final < last ? final : last];
  return range[0] <= range[1] ? range : null;
}

function validity({ since, until }) {
  const isInside = (time) => time && time > `${frame.first}T00:00:00` && time.slice(0, 10) <= frame.last;
  return between(" ", [isInside(since) && t("from {0} on", minute(since)), isInside(until) && t("until {0}", minute(until))]).join("");
}

/** The days' files, and those of the readings on each side, where the figure rests on them. */
function filesOf(list, row, [first, last]) {
  const own = list.items.filter((sent) => sent.day >= first && sent.day <= last);
  const [before, after] = [list.items.findLast((sent) => sent.day < first), list.items.find((sent) => sent.day > last)];
  const byDelivery = [...Map.groupBy(own, (sent) => sent.delivery_id).values()].map((days) => ({
    ...days[0], when: span(days[0].day, days.at(-1).day), readings: days.reduce((sum, sent) => sum + sent.readings, 0),
    first_line: Math.min(...days.map((sent) => sent.first_line)), last_line: Math.max(...days.map((sent) => sent.last_line)),
  }));
  const isInterval = row.data_type === "Interval";
  const needsBefore = !isInterval || (row.stamp !== "end" && own[0]?.day !== first), needsAfter = !isInterval || row.stamp === "end";
  const beside = (sent, line, words) => sent && { ...sent, first_line: sent[line], last_line: sent[line], readings: 1, when: t(words, sent.day) };
  const items = [needsBefore && beside(before, "closing_line", "the reading before, on {0}"), ...byDelivery, needsAfter && beside(after, "opening_line", "the reading after, on {0}")].filter(Boolean);
  if (!items.length) return note(t("No readings lie near these days."));
  return table({ count: items.length + list.count - list.items.length, items, isCapped: true }, [
    [t("File"), (sent) => sent.file], [t("When"), (sent) => sent.when],
    [t("Lines"), (sent) => span(sent.first_line, sent.last_line), "number"], [t("Readings"), (sent) => number(sent.readings), "number"],
  ], 5);
}

/** What turns a point's readings into its figure: a multiplier, and another unit. */
function scaling(row, days, range) {
  const scales = (row.scales ?? []).filter((scale) => narrowed(scale, range)), value = (days || isPeriod(range)) && figureIn(row, days, range).value;
  const unitNote = (scale) => scale.unit && scale.unit !== row.unit && t("The readings are in {0}, and are converted to {1}.", scale.unit, row.unit);
  return scales.map((scale) => {
    const isPlain = scales.length === 1 && value != null && value !== false && !unitNote(scale);
    const product = isPlain ? t("{0} by the readings × the multiplier {1} = {2}", exact(value / scale.multiplier), exact(scale.multiplier), amount(value, row.unit, 3))
      : t("The readings are multiplied by {0}.", exact(scale.multiplier));
    return h("p", {}, between(" ", [(scale.multiplier !== 1 || scales.length > 1) && product, unitNote(scale), validity(scale) && soft(validity(scale))]));
  });
}

/** Takes `opened`, a count that the whole explanation shares. */
async function derivation(page, range, opened) {
  const { row } = page;
  if (row.layer === "servicedata") {
    const files = await ask("files", keyOf(row));
    return [scaling(row, page.days, range), files ? filesOf(files, row, range) : note(t("No readings lie near these days."))];
  }
  const isSum = !row.layer.endsWith("data");
  const list = (isSum ? page.parts : page.operands) ?? whole([]);
  const operands = list.items.filter((operand) => narrowed(operand, range));
  const formulas = (page.formulas?.items ?? []).filter((formula) => narrowed(formula, range));
  const method = (formula) => (formula.is_sum ? t("a weighted sum") : formula.additive ? t("computed slot by slot, and summed") : t("computed for each day"));
  const written = formulas.map((formula) => h("p", {}, formula.formula ? h("code", {}, formula.formula) : roleName(formula.role), " ",
    soft(between(", ", [formula.role === "share" && formula.formula && roleName("share"), method(formula), validity(formula)]))));
  const isOpen = operands.length <= OPENED_OPERANDS && (opened.count += operands.length) <= OPENED_FIGURES;
  const branches = await Promise.all(operands.map((operand) => branch(operand, narrowed(operand, range), opened, isOpen)));
  const more = list.count - list.items.length;
  return [written, !isSum && page.formulas && !formulas.length && note(t("No formula applies on these days.")), branches, more > 0 && note(t("{0} more are not listed here.", number(more)))];
}

async function branch(operand, range, opened, isOpen) {
  const weight = operand.weight != null && operand.weight !== 1 && `${number(operand.weight, 6)} × `;
  const value = operand.is_dial ? soft(operand.next_period ? t("its dial at the end") : t("its dial at the start")) : figureInWords(operand, operand.days, range);
  const box = h("details", { open: isOpen }, h("summary", {}, weight, link(explainOf(operand, linkDay(range)), fullName(operand)), " ", value, " ", soft(validity(operand))));
  const fill = async () => {
    box.ontoggle = null;
    const page = operand.layer === "servicedata" ? { row: operand, days: operand.days } : await ask("subject", keyOf(operand));
    const isHeld = page && (isLive || fromFile("subject", keyOf(operand)));
    filled(box, {}, [isHeld ? await derivation(page, range, opened) : leftOut()]);
  };
  if (isOpen) await fill();
  else box.ontoggle = fill;
  return box;
}

/** Only the live lake has each reading. */
async function readingsOf(row, day) {
  const found = await ask("readings", keyOf(row), { first: day, last: day });
  if (!found) return null;
  const listed = (title, list, columns, shown) => list.count > 0 && section(title, table({ ...list, isCapped: true }, columns, shown));
  const time = [t("When"), (item) => tidied(item.time), "short"];
  return [
    listed(t("Events"), found.events, [time, [t("Kind"), (event) => kindName(event.kind)], [t("What was found"), eventInWords, "wide"]]),
    listed(t("Repairs"), found.repairs, [time, [t("Kind"), (repair) => kindName(repair.kind)], [t("Value"), (repair) => repair.value != null && number(repair.value, 3), "number"],
      [t("By"), (repair) => repair.author], [t("Reason"), (repair) => repair.reason, "wide"]]),
    listed(t("Readings"), found.readings, [time, [t("Value"), (reading) => String(reading.data), "number"], [t("Lines"), (reading) => String(reading.line), "number"],
      [t("Use made of it"), (reading) => statusName(reading.status)], [t("File"), (reading) => reading.file, "wide"]], 8),
  ];
}

const shellWord = (word) => (/^[\p{L}\p{N}_./:@%+=,-]+$/u.test(word) ? word : `'${word.replaceAll("'", `'"'"'`)}'`);

function explainSteps(day) {
  const step = (other, text) => h("a", { class: "button", href: other >= frame.first && other <= frame.last ? here({ day: other }) : null }, text);
  return day && h("div", { class: "steps" }, h("a", { class: "button", href: here({ day: null }) }, t("Whole period")),
    step(addDays(day, -1), t("‹ Day before")), step(addDays(day, 1), t("Day after ›")));
}

async function explainView(params) {
  const page = await ask("subject", keyOf(params));
  if (!page) return missing(params);
  const { row } = page, day = params.day >= frame.first && params.day <= frame.last ? params.day : null;
  const command = `meterlake explain ${row.layer}_1d ${shellWord(keyText(row))} ${day ?? frame.last}`;
  const range = day ? [day, day] : [frame.first, frame.last];
  const isPointsDay = day && row.layer === "servicedata";
  return [
    heading(row, t("How this figure was made"), [link(pageOf(row), nameOf(row))]),
    section([`${fullName(row)} · ${span(...range)}`],
      row.layer !== "tenant" && h("p", {}, figureInWords(row, page.days, range)), explainSteps(day),
      !day && row.value != null && [dayBars(row, page.days, 130), note(t("Choose a bar to explain that day."))],
      await derivation(page, range, { count: 0 }),
      isPointsDay && !isLive && [note(t("This file leaves single readings out. This command lists them:")), h("code", {}, command)]),
    isPointsDay && (await readingsOf(row, day)),
    !day && page.charges?.count > 0 && section(billedTitle(), chargeTable(page.charges, row.layer === "tenant")),
  ];
}
