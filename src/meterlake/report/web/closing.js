// Reviews a billing period, closes it, and hands out its invoices.

async function writeInvoices(box, period) {
  const written = await job(box, `invoices/${period}?${query({ language: address().params.lang })}`);
  if (!written) return;
  const { files, zip, are_drafts } = written.result;
  const saving = (name, text, kind) => button(text, () => fetchFile(`jobs/${written.id}/files/${encodeURIComponent(name)}`, name), kind);
  show(box, are_drafts && h("p", { class: "warn" }, t("These are drafts, without numbers, until the period is closed.")), notesOf(written.warnings.filter((one) => one.code !== "drafts")),
    files.length > 1 && h("p", {}, saving(zip, t("Download all as a zip file"), "primary")),
    table({ ...whole(files.map((name) => ({ name }))), isCapped: true }, [[t("File"), ({ name }) => saving(name, `↓ ${name}`, "quiet")]], 20));
}

function periodsSection(list) {
  const line = (one) => {
    const state = one.closed_at ? t("closed on {0}", one.closed_at.slice(0, 10)) : one.has_ended ? (session.may_act ? h("span", { class: "warn" }, t("ready for review")) : t("open")) : t("still running");
    const invoices = () => { const box = h("div"); writeInvoices(box, one.period); return box; };
    const hasInvoices = one.has_issued || !frame.tenants.length;
    return h("li", {}, h("div", { class: "stake" }, monthName(one.period)),
      h("div", {}, between(" · ", [one.cost != null && money(one.cost), one.is_unpriced && h("span", { class: "warn" }, t("plus usage without a price")), !frame.tenants.length && t("{0} tenants", number(one.tenants)), state]),
        openers(hasInvoices ? [[one.has_issued ? t("Invoices") : t("Draft invoices"), invoices]] : [],
          session.may_act && !one.closed_at && h("a", { class: "button", href: to("close", { period: one.period }) }, one.has_ended ? t("Review and close") : t("Review")))));
  };
  return hasRows(list) && section(t("Billing periods"), excerpt({ ...list, isCapped: true }, 4, (classOf) =>
    h("ol", { class: "attention periods" }, list.items.map((one, at) => filled(line(one), { class: classOf(at) }, [])))));
}

function periodDays(period) {
  const first = `${period}-${String(frame.billing_day).padStart(2, "0")}`;
  return { first, last: addDays(addMonths(first, 1), -1) };
}

/** An item that stops the close, with its evidence and a place for the reason to issue it all the same. */
function itemLine(item, points, period, reasons, edited) {
  const key = [item.building, item.tenant_sign, item.item].join("/"), names = new Map(points.map((point) => [keyText(point), nameOf(point)]));
  const behind = points.filter((point) => item.obstacles.some((one) => one.facts?.includes(keyText(point))));
  const page = (row, text) => h("a", { class: "button", href: to("subject", { ...keyOf(row), ...periodDays(period) }) }, `${text} ›`);
  const reason = h("input", { maxlength: 1000, value: reasons[key], oninput: () => { reasons[key] = reason.value.trim() || undefined; edited(); } });
  return h("li", {}, h("div", { class: "stake" }, tenantName(item.tenant_sign), h("small", {}, item.item)),
    h("div", {}, item.obstacles.map((one) => h("p", {}, capitalised(said(one, names)))),
      h("p", { class: "steps" }, page({ layer: "tenantdata", building: item.building, sign: item.tenant_sign, part: item.item }, t("Look at the item")), behind.map((point) => page(point, nameOf(point)))),
      session.is_whole && field(t("Or say why it is right to bill it as it is"), reason)));
}

function reviewOf({ statements, items, points, notes }, period, hasEnded) {
  const [box, reasons] = [h("div"), {}], stopping = items.filter((item) => item.obstacles.length);
  const estimates = (one) => items.filter((item) => item.building === one.building && item.tenant_sign === one.tenant_sign)
    .flatMap((item) => item.estimated.map((share) => h("small", {}, `${item.item}${t(": ")}${said(share)}`)));
  const close = async () => {
    const rehearsal = await job(box, "actions", { action: "close", period, confirm: reasons });
    if (!rehearsal) return;
    if (!rehearsal.result.is_ready) return show(box, h("p", { class: "problem", role: "alert" }, t("Settle each item above, or give a reason for it.")));
    const billed = rehearsal.result.statements.filter((one) => one.tenant_sign !== "(unallocated)");
    show(box, h("p", {}, h("b", {}, t("This issues {0} invoices for {1} in all.", number(billed.length), money(sum(billed, "amount")))), " ",
      t("It cannot be undone. Later changes become adjustments in the next period.")),
      applyButton(box, rehearsal, t("Close {0} for good", monthName(period)), t("{0} has been closed. Its invoices are below.", monthName(period)), () => to("bills", periodDays(period))));
  };
  return [
    notesOf(notes.filter((one) => one.code !== "cannot_close")),
    table({ ...whole(statements), isCapped: true }, [
      [t("Tenant"), (one) => link(to("subject", { layer: "tenant", building: one.building, sign: one.tenant_sign, ...periodDays(period) }), `${one.building} · ${tenantName(one.tenant_sign)}`)],
      [t("Estimated"), (one) => estimates(one).length > 0 && estimates(one)],
      [t("From the period before"), (one) => one.change != null && `${one.change > 0 ? "+" : ""}${money(one.change)}`, "number"], [t("Amount"), (one) => money(one.amount), "number"],
    ], 25),
    h("h3", {}, stopping.length ? t("{0} items stop the close", number(stopping.length)) : t("Nothing stops the close.")),
    h("ol", { class: "attention" }, stopping.map((item) => itemLine(item, points, period, reasons, () => withdrawPreview(box)))),
    !hasEnded ? note(say("not_ended", [monthName(period)])) : session.is_whole ? h("p", {}, button(t("Close the period"), close)) : note(say("needs_every_building")), box,
  ];
}

async function closeView({ period = "" }) {
  const { periods } = await ask("bills"), box = h("div"), listed = periods.items.find((one) => one.period === period);
  if (!listed) return section(t("Review"), note(say("nobody_charged", [period])));
  job(box, "actions", { action: "close", period }).then((review) => review && show(box, reviewOf(review.result, period, listed.has_ended)));
  return section(t("Review of {0}", monthName(period)), box);
}

VIEWS.close = closeView;
