// What several views show: names, figures, lists of subjects, charges, events and what needs attention.

const keyText = (row) => [row.building, row.sign, row.part].filter(Boolean).join("/");
const tenantName = (sign) => (sign === "(unallocated)" ? t("Not allocated to a tenant") : sign);

function nameOf(row) {
  switch (row.layer) {
    case "portfolio": return t("Overview");
    case "building": return row.building;
    case "meters": return t("Sum of the meters {0}", row.sign);
    case "buildings": return t("{0}, all buildings", row.name ?? row.sign.replace(/\/$/, ""));
    case "tenant": return tenantName(row.sign);
    case "tenantdata": return `${tenantName(row.sign)} · ${row.part}`;
    case "energydata": return row.role === "remainder" ? t("Unmetered") : row.name ?? row.part;
    default: return row.name ?? `${row.sign}/${row.part}`;
  }
}
const fullName = (row) => between(" · ", [row.layer !== "building" && row.building, nameOf(row)]).join("");

/** A link to a subject, with its key beneath where the name does not give it. */
function subjectLink(row, withBuilding = true) {
  const key = ["servicedata", "objectdata", "energydata"].includes(row.layer) && (row.name || row.layer === "energydata");
  return [link(pageOf(row), withBuilding ? fullName(row) : nameOf(row)), key && h("small", {}, `${row.sign}/${row.part}`)];
}

const duration = (hours) => (hours >= 48 ? t("{0} days", number(hours / 24, 1)) : hours >= 1 ? t("{0} h", number(hours, 1)) : t("{0} min", number(60 * hours, 0)));
const sharesInWords = (coverage, measured) => t("{0} covered, {1} measured", percent(coverage), percent(measured));
const valueText = (row, value) => (row.measure === "changes" ? t("{0} changes", number(value)) : amount(value, row.unit));
const partOnly = (share, text = "only {0} of the period") => share != null && share < 0.999 && h("small", { class: "warn" }, t(text, percent(share)));
const change = (share) => h("span", { class: Math.abs(share) < 0.02 ? null : share > 0 ? "up" : "down" }, signed(share));

/** A change is given only between periods that both have nearly all their figures. */
function againstBefore(row) {
  if (row.before == null) return null;
  const before = valueText(row, row.before);
  if (row.value == null || row.measure === "mean" || row.before <= 0 || Math.min(row.coverage, row.before_coverage) < 0.99) {
    return [before, partOnly(row.before_coverage)];
  }
  return [change(row.value / row.before - 1), h("small", {}, t("from {0}", before))];
}

function againstLastYear(row) {
  const isComparable = row.measure === "usage" && row.last_year > 0 && Math.min(row.coverage, row.last_year_coverage) >= 0.99;
  return isComparable && [change(row.value / row.last_year - 1), h("small", {}, t("from {0}", valueText(row, row.last_year)))];
}

/** A baseline counts only some of the days, so it comes with the usage of just those. */
function againstBaseline(row) {
  if (!(row.expected > 0)) return null;
  if (!row.fits) return soft(t("baseline too weak to compare"));
  const figures = t("{0} used and {1} expected, on {2} days", number(row.actual), amount(row.expected, row.unit), row.baseline_days ?? row.days);
  return [change(row.actual / row.expected - 1), h("small", {}, figures)];
}

/** What was billed for whole billing periods. */
function billedOf(row) {
  return (row.cost != null || row.is_unpriced) && [
    row.cost != null && link(explainOf(row), money(row.cost)),
    row.is_unpriced && h("small", { class: "warn" }, row.cost == null ? t("no price") : t("plus usage without a price")),
  ];
}

/** The cost of just the days that are shown. Of a part of a billing period, only the per-unit charges are known. */
function costOf(row, inFull) {
  const figure = frame.billing !== "part" ? billedOf(row) : row.unit_charges != null && [money(row.unit_charges), row.unpriced_days > 0 && h("small", { class: "warn" }, t("plus usage without a price"))];
  if (!figure) return inFull && row.cost != null && link(explainOf(row), t("Billed by the period ›"));
  return [
    figure,
    inFull && frame.billing === "part" && h("small", {}, link(explainOf(row), t("without standing charges, demand and tax"))),
    inFull && row.priced_as && h("small", {}, t("as "), link(pageOf(row.priced_as), nameOf(row.priced_as))),
  ];
}

function carbonOf(row, inFull) {
  if (row.carbon == null) return null;
  const coal = inFull && row.coal != null && h("small", {}, t("{0} standard coal", amount(row.coal, "kg")));
  const without = row.carbon_without && h("small", { class: "warn" }, t("without {0}", row.carbon_without));
  return [amount(row.carbon, "kg CO₂"), without, (inFull || row.carbon_coverage < row.coverage - 1e-3) && partOnly(row.carbon_coverage), coal];
}

const billingPeriods = () => span(monthName(frame.periods[0]), monthName(frame.periods.at(-1)));
const billedTitle = () => t("Cost, {0}", billingPeriods());
const costTitle = () => ({ whole: t("Cost"), begun: t("Cost so far"), part: t("Per-unit charges") })[frame.billing];

/** How much of the period has readings, and on how many days they have no price. With `ifShort`, only what falls short. */
function readingsNote(row, ifShort) {
  const isShort = row.coverage < 0.99 || row.unpriced_days > 0;
  const shares = t("Readings: {0}", sharesInWords(row.coverage, row.measured));
  return (!ifShort || isShort || row.measured < 0.99) && h("small", { class: isShort ? "warn" : null }, between(" · ", [shares, row.unpriced_days > 0 && t("no price on {0} days", row.unpriced_days)]));
}

function headline(row) {
  if (row.value == null) return h("p", { class: "figure soft" }, h("span", {}, row.measure ? t("No figures on these days.") : t("It has no figures: it is text, or has no type yet.")));
  const unit = row.measure === "changes" ? t("changes") : between(" ", [row.unit, row.measure === "mean" && t("on average")]).join("");
  return [
    h("a", { class: "figure", href: explainOf(row), title: t("Explain this figure") }, number(row.value), " ", h("span", {}, unit)),
    readingsNote(row),
  ];
}

/** A sum over buildings adds either meters or the roots of trees. The sign of a sum of roots has a slash. */
const isSumOfMeters = (row) => row.layer === "meters" || (row.layer === "buildings" && !row.sign.includes("/"));
const SUM_NOTE = "A meter that lies under another is counted twice in this sum. An energy tree says which do.";

function card(row, days, { titled = true, height = 130 } = {}) {
  const fact = (title, value) => value && h("div", {}, h("dt", {}, title), h("dd", {}, value));
  const isUsage = row.measure === "usage";
  return h("article", { class: "card" },
    titled && h("h3", {}, subjectLink(row)),
    headline(row),
    row.value != null && days && dayBars(row, days, height),
    row.measure && h("dl", {},
      fact(t("Period before"), againstBefore(row) && [againstBefore(row), h("small", {}, span(...frame.before))]), fact(t("Last year"), againstLastYear(row)),
      isUsage && [fact(t("Against baseline"), againstBaseline(row)), fact(costTitle(), costOf(row, true)), fact(t("Carbon"), carbonOf(row, true))],
      isUsage && row.floor_area > 0 && row.value != null && fact(t("Per m²"), amount(row.value / row.floor_area, row.unit))),
    isSumOfMeters(row) && h("small", { style: "margin-top: 6px" }, t("{0} meters that no energy tree reads.", number(row.leaves)), " ", t(SUM_NOTE)));
}

const CARDS = 12;

/** The first totals as cards, and any others as a table. */
function cards(list) {
  const rest = { count: list.count - CARDS, items: list.items.slice(CARDS) };
  return [
    h("div", { class: "cards" }, list.items.slice(0, CARDS).map((row) => card(row, row.days, { height: list.count > 2 ? 130 : 170 }))),
    rest.count > 0 && section(t("Further totals"), subjectTable(rest)),
  ];
}

function subjectTable(list, { withBuilding = true, name = (row) => subjectLink(row, withBuilding), shown } = {}) {
  const value = (row) => row.value != null ? [link(explainOf(row), valueText(row, row.value)), row.measure === "mean" && h("small", {}, t("on average"))]
    : row.layer !== "tenant" && soft(row.layer === "servicedata" && !row.measure ? t("text, or no type yet") : t("no figures"));
  const covered = (row) => row.coverage != null && (row.measure || row.layer === "tenant") &&
    [h("span", { class: row.coverage < 0.99 && "warn" }, percent(row.coverage)), row.measured < row.coverage - 1e-3 && h("small", {}, t("{0} measured", percent(row.measured)))];
  return table(list, [
    [t("Name"), name], [t("Use"), value, "number"], [t("Period before"), againstBefore, "number"], [t("Last year"), againstLastYear, "number"], [t("Against baseline"), againstBaseline, "number"],
    [t("Covered"), covered, "number"], list.items[0]?.layer === "tenant" ? [billedTitle(), billedOf, "number"] : [costTitle(), costOf, "number"], [t("Carbon"), carbonOf, "number"],
  ], shown);
}

function chargeTable(list, withItem) {
  const kind = (line) => between(" · ", [line.tariff, kindName(line.kind), line.for_period !== line.period && t("adjusts {0}", line.for_period)]);
  const byPeriod = [...Map.groupBy(list.items, (line) => line.period)].map(([period, lines]) => {
    const priced = lines.filter((line) => line.amount != null);
    const state = lines[0].closed ? t("issued") : t("open, with figures for {0} of it", percent(Math.max(...lines.map((line) => line.coverage ?? 0))));
    return h("p", {}, h("b", {}, `${period}: `, priced.length > 0 && money(priced.reduce((sum, line) => sum + line.amount, 0))), " ",
      priced.length < lines.length && h("span", { class: "warn" }, t("plus usage without a price"), " "), soft(`(${state})`));
  });
  return [list.count === list.items.length && byPeriod, table(list, [
    [t("Charge"), (line) => [withItem && `${line.item}: `, chargeName(line.charge), h("small", {}, kind(line))]],
    [t("Period"), (line) => line.period, "short"],
    [t("Quantity"), (line) => amount(line.quantity, line.unit && countedName(line.unit), 2), "number"],
    [t("Rate"), (line) => line.price != null && `${number(line.price, 6)}${["percent", "power_factor"].includes(line.kind) ? "%" : ""}`, "number"],
    [t("Amount"), (line) => (line.amount == null ? h("span", { class: "warn" }, t("no price")) : money(line.amount)), "number"],
  ], 20)];
}

function eventTable(list, shown) {
  const point = (row) => ({ ...row, layer: "servicedata" });
  return table(list, [
    [t("Point"), (row) => link(to("subject", { ...keyOf(point(row)), week: monday([row.since.slice(0, 10), isLive ? "" : frame.first].sort()[1]) }), fullName(point(row)))],
    [t("Kind"), (row) => kindName(row.kind), "short"], [t("When"), markSpan], [t("What was found"), eventInWords, "wide"],
  ], shown);
}
