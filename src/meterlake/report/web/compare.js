// Several meters, nodes or tenants' items on one chart.

const MOST_COMPARED = 6;
const compareOf = (rows) => to("compare", { with: JSON.stringify(rows.map((row) => KEY.map((name) => row[name]))) });

function comparedKeys(text) {
  try {
    return JSON.parse(text).slice(0, MOST_COMPARED).map((key) => Object.fromEntries(KEY.map((name, at) => [name, String(key[at])])));
  } catch {
    return [];
  }
}

function adder(rows) {
  const found = h("div", { class: "steps" });
  const look = async ({ target }) => {
    const text = target.value, list = text ? await ask("search", { text }) : whole([]);
    const others = list.items.filter((row) => row.layer.endsWith("data") && !rows.some((own) => KEY.every((name) => own[name] === row[name])));
    if (target.value === text) found.replaceChildren(...others.slice(0, 12).map((row) => h("a", { class: "button", href: compareOf([...rows, row]) }, `+ ${fullName(row)}`)));
  };
  return [h("input", { class: "screen-only", placeholder: t("Add a meter, node or item"), "aria-label": t("Add a meter, node or item"), oninput: look }), found];
}

async function compareView(params) {
  const pages = await Promise.all(comparedKeys(params.with).map((key) => ask("subject", key)));
  if (!pages.length) await ask("frame");
  const rows = pages.filter(Boolean).map((page) => page.row);
  const curves = await Promise.all(rows.map((row) => ask("curve", keyOf(row))));
  const lines = rows.map((row, at) => curves[at] && { row, curve: curves[at], slots: slotsBetween(curves[at], frame.first, frame.last), fill: BRANCH_COLOURS[at] })
    .filter((line) => line?.slots.values.some((value) => value != null));
  const without = (row) => h("a", { class: "button", href: compareOf(rows.filter((other) => other !== row)), "aria-label": t("Remove {0}", fullName(row)) }, `${fullName(row)} ×`);
  return [
    section(t("Compare"), h("div", { class: "steps" }, rows.map(without)), rows.length < MOST_COMPARED && adder(rows),
      [...Map.groupBy(lines, (line) => line.curve.unit).values()].map((alike) => curveChart(alike)),
      lines.length < rows.length && note(t("Some have no curve on these days."))),
    rows.length > 0 && section(t("Totals"), subjectTable(whole(rows))),
  ];
}
