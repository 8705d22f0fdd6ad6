// Settles an entry where it stands, with its curve in view; or corrects any meter on its own page.

const choiceName = lookUp({
  confirm: ["Confirm", "确认无误"], estimate: ["Estimate", "估算"], dead: ["Estimate a dead meter", "表计停走，按估算入账"], usage: ["Set the usage", "录入用量"],
  set_aside: ["Set aside", "弃用读数"], reading: ["Correct the reading", "更正读数"], swap: ["Record a swap", "登记换表"], top_up: ["Record a top-up", "登记充值"],
  revoke: ["Take the repair back", "撤销该修正"], rename: ["Merge it", "并入正确的表计"],
});
const CURVE_MARGIN = 3;
const MOST_CURVE_DAYS = 92;
const pointOf = (row) => [row.building, row.sign, row.part];

async function curveAround(entry) {
  const first = addDays(entry.first_day ?? frame.first, -CURVE_MARGIN);
  const last = [addDays(entry.last_day ?? frame.last, CURVE_MARGIN), addDays(first, MOST_CURVE_DAYS)].sort()[0];
  const curve = await ask("curve", keyOf(entry), { first, last }), slots = curve && slotsBetween(curve, first, last);
  return slots?.values.some((value) => value != null) && curveChart([{ row: entry, curve, slots }], { marks: curve.marks.items, height: 200, explains: false });
}

/** The inputs for a repair's fields, and a function that reads them. */
function repairFields(repair, row) {
  const time = (value) => h("input", { type: "datetime-local", step: 1, required: true, value: value?.replace(" ", "T") });
  const figure = (value) => h("input", { type: "number", step: "any", inputmode: "decimal", required: true, value });
  const hasEnd = !["swap", "reading", "top_up"].includes(repair.kind);
  const valueName = { usage: `${t("Use")} (${row.unit ?? ""})`, reading: t("Reading"), swap: t("The old meter's last reading"), top_up: t("Amount") }[repair.kind];
  const inputs = { time: time(repair.time), until: hasEnd && time(repair.until), value: valueName && figure(repair.value), new_initial: repair.kind === "swap" && figure(repair.new_initial) };
  const titles = { time: hasEnd ? t("From") : t("When"), until: t("Until"), value: valueName, new_initial: t("The new meter's first reading") };
  const used = Object.entries(inputs).filter(([, input]) => input);
  const read = () => ({ ...repair, ...Object.fromEntries(used.map(([name, input]) => [name, input.type === "number" ? input.valueAsNumber : input.value])), point: pointOf(row) });
  return [used.map(([name, input]) => field(titles[name], input)), read];
}

/** A form that asks for a reason, and previews the change that `change` then gives. */
function changeForm(fields, change) {
  const box = h("div"), reason = h("input", { required: true, maxlength: 1000 });
  const preview = () => propose(box, { ...change(), reason: reason.value }, t("Apply"), t("The change has been made."));
  const asking = form(preview, h("div", { class: "fields" }, fields, field(t("Reason"), reason, t("If it adjusts a closed bill, the tenant can read this."))), h("button", {}, t("Show the effect")));
  asking.oninput = () => withdrawPreview(box);
  return [asking, box];
}

function choiceForm(choice, entry) {
  if (choice.revoke) return changeForm([], () => ({ action: "revoke", repairs: [choice.revoke] }));
  if (choice.rename) return changeForm([], () => ({ action: "rename", old: pointOf(entry), new: choice.rename }));
  if (choice.repairs) return changeForm([], () => ({ action: "repair", repairs: choice.repairs }));
  if (choice.choice === "story") {
    return choice.repair ? changeForm([], () => ({ action: "repair", repairs: [{ ...choice.repair, point: pointOf(entry) }] })) : note(t("To pick this one, give the meter its rollover in the registry."));
  }
  const [fields, read] = repairFields(choice.repair, entry);
  return changeForm(fields, () => ({ action: "repair", repairs: [read()] }));
}

/** A row of buttons, of which each opens its own content beneath. */
function openers(choices, ...others) {
  const panel = h("div", { class: "panel" });
  const open = (content) => async ({ target }) => {
    const wasOpen = target.ariaPressed === "true";
    for (const other of target.parentNode.children) other.ariaPressed = null;
    target.ariaPressed = wasOpen ? null : "true";
    panel.replaceChildren(...(wasOpen ? [] : [progressOf({})]));
    const shown = !wasOpen && (await Promise.resolve().then(content).catch(problemOf));
    if (target.ariaPressed) show(panel, shown);
  };
  return h("div", { class: "screen-only" }, h("div", { class: "steps" }, choices.map(([text, content]) => button(text, open(content))), others), panel);
}

/** What the members of an entry can all be given at once. */
function sharedChoices({ members }) {
  return ["estimate", "confirm"].map((name) => {
    const repairs = members.items.flatMap((member) => member.choices.filter(({ choice }) => choice === name).map(({ repair }) => ({ ...repair, point: pointOf(member) })));
    return repairs.length > 0 && { choice: name, repairs };
  }).filter(Boolean);
}

function fileChoices(delivery) {
  const proposing = (start) => () => { const box = h("div"); start(box); return box; };
  return [
    [t("Load it as it is"), proposing((box) => previewLoad(box, { delivery, accept: true }))],
    [t("Read it again"), proposing((box) => previewLoad(box, { delivery }))],
    [t("Discard it"), proposing((box) => propose(box, { action: "withdraw", delivery }, t("Discard the file"), t("The file has been discarded. It stays in the archive.")))],
  ];
}

function settling(entry) {
  const delivery = entry.delivery_id ?? (entry.check === "mostly_readable" && entry.examples[0]?.delivery_id);
  const choices = delivery ? [] : entry.members ? sharedChoices(entry) : entry.choices ?? [];
  const isAccepted = (choice) => choice.choice === "confirm" && ["gap", "missing", "incomplete", "silent", "outage", "swap", "jump"].includes(entry.kind);
  const title = (choice, at) => (choice.choice === "story" ? t(at ? "Pick the second" : "Pick the first") : isAccepted(choice) ? t("Accept as it is") : choiceName(choice.choice));
  const drawn = entry.members?.items[0] ?? entry;
  const content = (choice) => async () => [drawn.layer === "servicedata" && (await curveAround(drawn)), choiceForm(choice, entry)];
  const needsFile = ["gap", "missing", "incomplete", "outage", "refused", "silent"].includes(entry.kind) || ["freshness", "source_overdue", "listed_files"].includes(entry.check);
  return openers(delivery ? fileChoices(delivery) : choices.map((choice, at) => [title(choice, at), content(choice)]),
    needsFile && h("a", { class: "button", href: to("load") }, t("Load a file")));
}

/** Every kind of repair that a point's type takes, for a time that the person chooses. */
function correcting(row) {
  const isDial = ["Acc", "Net", "Resetting", "Prepaid"].includes(row.data_type), isUsage = row.measure === "usage";
  const days = { time: `${frame.last} 00:00`, until: `${addDays(frame.last, 1)} 00:00` };
  const kinds = {
    reading: { override: true }, set_aside: {}, usage: isUsage && { override: true }, estimate: isUsage && {},
    dead: isDial && { kind: "estimate", override: true }, swap: isDial && {}, top_up: row.data_type === "Prepaid" && {},
  };
  const content = (kind, fields) => () => choiceForm({ repair: { kind, time: days.time, ...(!["reading", "swap", "top_up"].includes(kind) && days), ...fields } }, row);
  return section(t("Correct this meter"), openers(Object.entries(kinds).filter(([, fields]) => fields).map(([kind, fields]) => [choiceName(kind), content(kind, fields)])));
}
