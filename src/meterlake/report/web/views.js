// The views. Each takes its address's parameters, and gives the content of the page.

const PORTFOLIO = { layer: "portfolio", building: "", sign: "", part: "" };
const leftOut = () => [note(t("This file leaves this page out. The live report has it:")), h("code", {}, "meterlake report --serve")];

function missing(params) {
  const isKnown = !isLive && answers.left_out.pages > 0;
  return section(keyText(params), isKnown ? leftOut() : note(t("The lake has nothing of this name.")));
}

function heading(row, title, further = []) {
  const above = row.layer === "tenantdata" ? { ...row, layer: "tenant", part: "" } : row.parent && { ...keyOf(row), part: row.parent };
  const trail = [
    link(to("overview"), t("Overview")),
    row.building && row.layer !== "building" && link(pageOf({ layer: "building", building: row.building }), row.building),
    above && link(pageOf(above), row.parent_name ?? nameOf(above)), ...further,
  ];
  return [h("nav", { class: "soft" }, between(" › ", trail)), h("h1", {}, title)];
}

function attentionSection(list, shown, whenEmpty) {
  if (!hasRows(list)) return whenEmpty && section(t("Needs attention"), note(whenEmpty));
  return section(t("Needs attention"), note(t("One entry for each cause, by the energy at stake.")), attentionList(list, shown));
}

/** Nothing can be called well on days without figures. */
const allWell = (page) => (page.calendar.items.some((day) => day.measured > 0) ? t("Nothing needs attention.") : t("No figures on these days."));

function calendarSection({ calendar: days }) {
  return hasRows(days) && section(t("Measured, day by day"), note(t("The share of all points' time that rests on readings.")), calendar(days.items));
}

function noFigures(page) {
  if (page.calendar.items.some((day) => day.measured > 0) || page.totals?.items.some((row) => row.value != null)) return null;
  const held = frame.newest ? t("The lake has figures from {0} to {1}.", frame.oldest, frame.newest) : t("The lake has no figures yet.");
  return section(t("No figures on these days."), h("p", {}, held), session?.may_act && h("a", { class: "button", href: to("load") }, t("Load a file")));
}

/** A tenant's token opens on its statement, its own meters and its invoices. */
async function tenantOverview(page) {
  const pages = await Promise.all(frame.tenants.map((tenant) => subjectView(tenant)));
  const places = await Promise.all((page.places?.items ?? []).map((place) => ask("subject", keyOf(place))));
  return [
    pages, places.map((place) => hasRows(place.points) && section(t("Meters"), subjectTable(place.points, { withBuilding: false }))),
    periodsSection((await ask("bills")).periods),
  ];
}

async function overviewView() {
  const page = await ask("subject", PORTFOLIO);
  if (frame.tenants.length) return tenantOverview(page);
  const byBuilding = hasRows(page.buildings) && { ...page.buildings, items: page.buildings.items.toSorted((a, b) => a.building.localeCompare(b.building)) };
  const buildingAndName = (row) => [link(pageOf({ layer: "building", building: row.building }), h("b", {}, row.building)), " · ", subjectLink(row, false)];
  const places = page.places?.items.map((row) => h("a", { class: "button", href: pageOf(row) }, `${row.building} ›`));
  return [
    places && excerpt({ ...page.places }, Infinity, () => h("div", { class: "steps screen-only" }, soft(t("Buildings")), places)),
    noFigures(page), await glanceOf(page), hasRows(page.totals) && cards(page.totals),
    byBuilding && section(t("Buildings"), subjectTable(byBuilding, { name: buildingAndName })),
    calendarSection(page),
  ];
}

/** A building's trees, each node under its parent. */
function treeSections(list) {
  const nodes = new Map(list.items.map((row) => [`${row.sign}\x1f${row.part}`, { ...row, children: [] }]));
  const roots = [];
  for (const node of nodes.values()) (nodes.get(`${node.sign}\x1f${node.parent}`)?.children ?? roots).push(node);
  const below = (node, depth, root) => [Object.assign(node, { depth, root }), ...node.children.flatMap((child) => below(child, depth + 1, root))];
  const name = (node) => h("div", { style: `padding-left: ${14 * node.depth}px` }, subjectLink(node, false),
    node.value > 0 && node.unit === node.root.unit && h("div", { class: "share", style: `width: ${Math.min(100, (100 * node.value) / node.root.value)}%` }));
  const sections = [...Map.groupBy(roots, (root) => root.sign)].map(([sign, own]) => section(t("Energy tree: {0}", sign),
    own.filter((root) => root.value > 0 && root.children.length > 1).map(flow),
    subjectTable(whole(own.flatMap((root) => below(root, 0, root))), { name, shown: 30 })));
  return [sections, list.count > list.items.length && section(t("Further nodes"), excerpt(list, Infinity, () => null))];
}

function baselineSection(list) {
  return section(t("Baselines"), table(list, [
    [t("Name"), (row) => [row.name, row.cv_rmse != null && h("small", {}, t("Its error is {0}", percent(row.cv_rmse))), original(row.fits ? row.model : row.verdict)]],
    [t("Use"), (row) => row.actual != null && amount(row.actual, row.unit), "number"],
    [t("Against baseline"), (row) => againstBaseline(row) || soft(t("no figures")), "number"],
  ]));
}

async function buildingPage(page) {
  const listed = (title, list) => hasRows(list) && section(title, subjectTable(list, { withBuilding: false }));
  return [
    heading(page.row, page.row.building), noFigures(page), await glanceOf(page), hasRows(page.totals) && cards(page.totals),
    hasRows(page.nodes) && treeSections(page.nodes),
    listed(t("Tenants"), page.tenants), listed(t("Objects"), page.objects), listed(t("Meters"), page.points),
    hasRows(page.baselines) && baselineSection(page.baselines), calendarSection(page),
  ];
}

async function subjectView(params) {
  const page = await ask("subject", keyOf(params));
  if (!page) return missing(params);
  const { row } = page, isTenant = row.layer === "tenant";
  if (row.layer === "portfolio") return overviewView();
  if (row.layer === "building") return buildingPage(page);
  const week = /^\d{4}-\d\d-\d\d$/.test(params.week) && Date.parse(params.week) ? params.week : null;
  const about = [layerName(row.layer), row.layer.endsWith("data") && keyText(row), row.data_type && typeName(row.data_type), row.collect_cycle && t("read every {0}", duration(row.collect_cycle / 3600))];
  const parts = !isTenant && (hasRows(page.parts) ? page.parts : { ...page.operands, isCapped: true });
  return [
    heading(row, nameOf(row)), note(between(" · ", about)),
    isTenant ? cards(page.parts ?? whole([])) : card(row, page.days, { titled: false, height: 150 }),
    row.layer.endsWith("data") && row.measure && (await curveSections(row, week)),
    attentionSection(page.attention, 3), session?.may_act && row.layer === "servicedata" && row.measure && correcting(row), await monthSection(row),
    hasRows(parts) && section(t("Made of"), subjectTable(parts, { withBuilding: parts.items.some((part) => part.building !== row.building) })),
    hasRows(page.charges) && section(isTenant ? t("Statement") : billedTitle(), chargeTable(page.charges, isTenant)),
    hasRows(page.readers) && section(t("Counts in"), subjectTable(page.readers, { withBuilding: false })),
  ];
}

async function attentionView({ building }) {
  const page = await ask("subject", building ? { layer: "building", building } : PORTFOLIO);
  if (!page) return missing({ building });
  return attentionSection(page.attention, 50, allWell(page));
}

function billTable(list) {
  const most = Math.max(...list.items.map((bill) => bill.cost ?? 0));
  const bar = (bill) => bill.cost > 0 && h("div", { class: "share", style: `width: ${(100 * bill.cost) / most}%` });
  return table(list, [
    [t("Name"), (bill) => [subjectLink(bill), bar(bill)]], [t("Period"), (bill) => bill.period, "short"],
    [t("Statement"), (bill) => bill.layer === "tenant" && (bill.closed ? t("issued") : t("open")), "short"],
    [t("Covered"), (bill) => bill.coverage != null && [percent(bill.coverage), h("small", {}, t("{0} measured", percent(bill.measured)))], "number"],
    [t("Of which adjustments"), (bill) => bill.adjustments && money(bill.adjustments), "number"], [t("Amount"), billedOf, "number"],
  ], 25);
}

async function billsView() {
  const { accounts, statements, periods } = await ask("bills"), listed = HAS_TOKENS && periodsSection(periods);
  const about = note(t("By whole billing periods, as far as they have figures. Shares are of the time billed, for the least covered item."));
  if (!hasRows(accounts) && !hasRows(statements)) return [listed, section(t("Bills"), note(t("Nothing has a cost on these days. Give a node or a tenant a tariff.")))];
  return [listed, about, hasRows(accounts) && section(t("What the site pays"), billTable(accounts)), hasRows(statements) && section(t("Tenants' statements"), billTable(statements))];
}

async function logView() {
  const { kinds, events, restatements } = await ask("log");
  const value = (name) => (row) => (row[name] == null ? soft(t("no figures")) : amount(row[name], row.unit, 3));
  return [
    section(t("Events"), hasRows(events)
      ? [h("p", {}, kinds.map(({ kind, count }) => `${kindName(kind)} ${number(count)}`).join(" · ")), eventTable(events, 25)]
      : note(t("None on these days."))),
    section(t("Restatements"), note(t("Totals of closed days that changed afterwards.")), hasRows(restatements) ? table(restatements, [
      [t("Name"), (row) => subjectLink(row)], [t("Day"), (row) => link(explainOf(row, row.day), row.day), "short"], [t("Before"), value("old_value"), "number"],
      [t("After"), value("new_value"), "number"], [t("Change"), value("change"), "number"], [t("Cause"), (row) => causeName(row.cause ?? ""), "wide"],
    ], 25) : note(t("None on these days."))),
  ];
}

async function searchView({ text = "" }) {
  const found = await ask("search", { text });
  const unsearched = isLive ? 0 : answers.search.count - answers.search.items.length;
  return section(t("Found for “{0}”: {1}", text, number(found.count)),
    table({ ...found, isCapped: true }, [[t("Name"), (row) => subjectLink(row)], [t("Kind"), (row) => layerName(row.layer)], [t("Unit"), (row) => row.unit]], 50),
    unsearched > 0 && [note(t("This file leaves {0} names out of its search.", number(unsearched))), h("code", {}, "meterlake report --serve")]);
}

const VIEWS = { overview: overviewView, subject: subjectView, explain: explainView, attention: attentionView, bills: billsView, log: logView, search: searchView, compare: compareView };
