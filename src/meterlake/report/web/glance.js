// The first screen: a tile for each answer that the lake has, and none for those that it lacks.

const FEW_ENTRIES = 4;
const USE_TILES = 2;
const sum = (rows, name) => (rows.every((row) => row[name] != null) ? rows.reduce((total, row) => total + row[name], 0) : null);
const big = (value, unit, href) => h(href ? "a" : "div", { class: "figure", href }, value, " ", h("span", {}, unit));
const tile = (title, ...children) => h("article", { class: "tile" }, h("h3", {}, title), children);
const areComparable = (rows) => rows.every((row) => Math.min(row.coverage, row.last_year_coverage ?? 0) >= 0.99);

function sinceLastYear(now, before, shown, lead = "") {
  return before > 0 && now != null && h("p", {}, lead, change(now / before - 1), " ", soft(t("from {0} a year ago", shown(before))));
}

/** Only a tree says what is used. A meter outside the trees may as well count what is generated or fed in. */
function useTile(row, areOfOnePlace) {
  const isOfTree = row.layer === "energydata" || (row.layer === "buildings" && !isSumOfMeters(row));
  return tile([isOfTree ? t("Use") : t("Metered"), " · ", areOfOnePlace ? nameOf(row) : fullName(row)], big(number(row.value), row.unit, pageOf(row)),
    areComparable([row]) && sinceLastYear(row.value, row.last_year, (value) => amount(value, row.unit)), readingsNote(row, true));
}

/** The totals that a tile adds up: those that cannot overlap, or only the largest if the list of totals was cut. */
function counted(page, figure) {
  const having = page.glance.added[figure].map((position) => page.totals.items[position]);
  const rows = page.totals.count === page.totals.items.length ? having : having.toSorted((a, b) => b[figure] - a[figure]).slice(0, 1);
  const isAll = rows.length === page.totals.count;
  return { rows, which: !isAll && rows.length > 0 && h("small", {}, t("Of {0}", rows.slice(0, 3).map(fullName).join(t(", ")) + (rows.length > 3 ? "…" : ""))) };
}

function costTile(page) {
  const figure = frame.billing === "part" ? "unit_charges" : "cost", { rows, which } = counted(page, figure);
  if (!rows.length) return null;
  const isUnpriced = rows.some((row) => (figure === "cost" ? row.is_unpriced : row.unpriced_days));
  const charges = sum(rows, "unit_charges");
  const compared = frame.billing === "whole" ? sinceLastYear(sum(rows, "cost"), sum(rows, "last_year_cost"), roundMoney)
    : sinceLastYear(charges, sum(rows, "last_year_unit_charges"), roundMoney, figure === "cost" && charges != null && t("Per-unit charges {0}: ", roundMoney(charges)));
  return tile(costTitle(), big(number(sum(rows, figure), 0), frame.currency, to("bills")), areComparable(rows) && !isUnpriced && compared,
    isUnpriced && h("small", { class: "warn" }, t("plus usage without a price")), partOnly(Math.min(...rows.map((row) => row.coverage))), which);
}

function carbonTile(page) {
  const { rows, which } = counted(page, "carbon");
  if (!rows.length) return null;
  const [total, covered] = [sum(rows, "carbon"), Math.min(...rows.map((row) => row.carbon_coverage))];
  const [size, unit] = Math.abs(total) >= 10_000 ? [1000, "t CO₂"] : [1, "kg CO₂"];
  return tile(t("Carbon"), big(number(total / size), unit),
    covered >= 0.99 && sinceLastYear(total, sum(rows, "last_year_carbon"), (value) => amount(value / size, unit)), partOnly(covered), which);
}

/** A bar of what has been used so far and what is expected, with the budget as a mark. */
function gauge(soFar, expected, budget) {
  const width = (value) => `${(100 * Math.max(value ?? 0, 0)) / Math.max(expected, budget ?? 0)}%`;
  return h("div", { class: "gauge" }, h("i", { class: "expected", style: `width: ${width(expected)}` }), h("i", { style: `width: ${width(soFar)}` }),
    budget != null && h("b", { style: `left: ${width(budget)}` }));
}

function forecastOf(row, isFirst) {
  const isMoney = row.expected_cost != null && (row.budget_cost != null || row.budget_usage == null);
  const [soFar, expected, budget] = isMoney ? [row.cost_so_far, row.expected_cost, row.budget_cost] : [row.usage_so_far, row.expected_usage, row.budget_usage];
  const shown = (value) => (isMoney ? roundMoney(value) : amount(value, row.unit));
  const verdict = budget != null && h("span", { class: expected > budget ? "up" : "down" },
    t(expected > budget ? "{0} over the budget of {1}" : "{0} under the budget of {1}", shown(Math.abs(expected - budget)), shown(budget)));
  if (!isFirst) return h("p", {}, link(pageOf(row), nameOf(row)), " ", shown(expected), " ", verdict);
  return [big(number(expected, 0), isMoney ? frame.currency : row.unit, pageOf(row)), gauge(soFar, expected, budget), h("p", {}, verdict),
    h("small", {}, between(" · ", [fullName(row), soFar != null && t("{0} so far", shown(soFar)), isMoney && t("{0} expected", amount(row.expected_usage, row.unit))]))];
}

const forecastTile = (list) => hasRows(list) && tile(t("Forecast for {0}", monthName(list.items[0].period)), list.items.slice(0, 3).map((row, at) => forecastOf(row, !at)));

function savingTile(row) {
  const isSure = Math.abs(row.savings) > row.uncertainty;
  const also = [row.cost != null && roundMoney(Math.abs(row.cost)), row.carbon != null && amount(Math.abs(row.carbon), "kg CO₂")];
  return tile(row.savings >= 0 ? t("Saved against the baseline") : t("Used beyond the baseline"),
    big(number(Math.abs(row.savings)), `± ${amount(row.uncertainty, row.unit)}`),
    h("p", { class: isSure ? null : "warn" }, isSure ? between(" · ", also) : t("That is within the uncertainty, so it may be chance.")),
    h("small", {}, `${row.building} · ${row.name} · `, t("{0} days since {1}, with the weather taken out", number(row.days), monthName(row.first_month))));
}

/** A bar for each row, in proportion to the largest. */
function ranking(title, list, figure, shown, total) {
  const most = Math.max(...list.items.map((row) => Math.abs(row[figure])));
  const line = (row, at) => h("li", {}, row.is_sum ? nameOf(row) : link(pageOf(row), nameOf(row)),
    h("span", { class: "number" }, shown(row), total > 0 && soft(` ${(100 * row[figure] / total).toFixed(0)}%`)),
    h("i", { style: `width: ${(100 * Math.abs(row[figure])) / (most || 1)}%; background: ${row.role === "remainder" ? "#a9b4c0" : BRANCH_COLOURS[at % 6]}` }));
  return section(title, h("ol", { class: "ranking" }, list.items.map(line)),
    h("div", { class: "legend" }, list.count > list.items.length && t("{0} more are not listed here.", number(list.count - list.items.length)), downloadButton(title, () => rowsOf(list.items))));
}

function splitSection(list, lead) {
  if (!hasRows(list) || list.items.every((row) => row.role === "remainder")) return null;
  return ranking(t("By sub-item"), list, "value", (row) => [amount(row.value, row.unit), row.coverage < 0.99 && " *"], list.items.every((row) => row.unit === lead.unit) && lead.value);
}

function tenantSection(list) {
  const title = t("By tenant, {0}", billingPeriods());
  return hasRows(list) && ranking(title, list, "cost", (row) => [money(row.cost), row.is_unpriced && h("small", { class: "warn" }, t("plus usage without a price"))], list.items[0].all_cost);
}

function fewEntries(page) {
  const list = page.attention;
  if (!hasRows(list)) return null;
  const line = (entry) => h("li", {}, h("div", {}, entryHeading(entry)), h("span", { class: "stake" }, stakeOf(entry)));
  return section(t("Needs attention"), h("ol", { class: "few" }, list.items.slice(0, FEW_ENTRIES).map(line)),
    h("p", {}, link(to("attention", { building: page.row.building }), t("See all {0} ›", number(list.count)))));
}

async function glanceOf(page) {
  const totals = page.totals?.items.filter((row) => row.value != null) ?? [], [lead] = totals, { glance } = page;
  const tiles = [
    totals.slice(0, USE_TILES).map((row) => useTile(row, totals.every((other) => other.building === row.building))), lead && [costTile(page), carbonTile(page)],
    forecastTile(glance.forecasts), glance.savings?.items.slice(0, 2).map(savingTile),
  ].flat().filter(Boolean);
  const pair = (...sections) => sections.some(Boolean) && h("div", { class: "pair" }, sections);
  return [
    tiles.length > 0 && h("div", { class: `tiles ${tiles.length % 3 ? "" : "threes"}` }, tiles),
    pair(lead && (await monthSection(lead, true)), fewEntries(page)),
    pair(lead && splitSection(glance.split, lead), tenantSection(glance.tenants)),
  ];
}
