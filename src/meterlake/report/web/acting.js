// Signing in, and what all actions share: a job with its progress, its effect, and then the change with its undo.

const button = (text, onclick, kind) => h("button", { type: "button", class: kind, onclick }, text);
const field = (title, input, hint) => h("label", { class: "field" }, h("span", {}, title), input, hint && h("small", {}, hint));
const form = (onsubmit, ...children) => h("form", { onsubmit: (event) => { event.preventDefault(); onsubmit(event.target); } }, children);
const show = (box, ...children) => box.replaceChildren(h("div", {}, children));
const post = (path, body) => request(path, { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body ?? {}) }).then((reply) => reply.json());

function signInView(error) {
  const token = h("input", { type: "password", required: true, autocomplete: "current-password" }), kept = h("input", { type: "checkbox" });
  const enter = () => {
    (kept.checked ? localStorage : sessionStorage).setItem(TOKEN, token.value.trim().replace(/[^!-~]/g, "?"));
    draw();
  };
  return section(t("Sign in"), form(enter, field(t("Token"), token, t("An administrator gives you one.")),
    h("p", {}, h("label", {}, kept, " ", t("Stay signed in on this device"))), h("button", { class: "primary" }, t("Sign in"))),
    error && h("p", { class: "up", role: "alert" }, error));
}

function signOut() {
  for (const storage of [localStorage, sessionStorage]) storage.removeItem(TOKEN);
  session = frame = null;
  notice.replaceChildren();
}

function problemOf(error) {
  const { cause, remedy } = error.body ?? {};
  const sentence = cause?.code && said(cause);
  const words = sentence ? [/^\S*\//.test(sentence) ? sentence : capitalised(sentence), /[.。]$/.test(sentence) ? " " : t(". "), remedy?.code && said(remedy)] : !error.body && error.message;
  const advice = sentence && remedy && !remedy.code && questionInWords(remedy);
  return h("div", { class: "problem", role: "alert" }, words ? [h("p", {}, words), advice] : [h("p", {}, t("That did not work, and nothing was changed.")), original(error.message)]);
}

const stepName = lookUp({
  waiting: ["Waiting for another load to finish", "正在等待其他载入完成"], reading: ["Reading the file", "正在读取文件"], building: ["Computing the figures", "正在计算"],
  publishing: ["Saving", "正在保存"], printing: ["Writing the invoices", "正在生成账单"], starting: ["Working", "正在处理"], sending: ["Sending the file", "正在上传"],
});

function progressOf({ step = "starting", done, total, seconds }) {
  return h("p", { class: "working", role: "status" }, h("progress", total ? { value: done, max: total } : {}), " ", stepName(step), seconds > 1 && ` · ${t("{0} s", seconds)}`);
}

/** Starts a job and shows its progress in `box`. Gives its id and result; or shows why it failed, and gives null. */
async function job(box, path, body) {
  const turn = (box.turn = {});
  show(box, progressOf({}));
  try {
    const { job: id } = await post(path, body);
    for (;;) {
      const state = await (await request(`jobs/${id}`)).json();
      if (box.turn !== turn) return null;
      if (state.result) return { id, ...state };
      show(box, progressOf(state.progress));
    }
  } catch (error) {
    if (box.turn === turn) show(box, problemOf(error));
    return null;
  }
}

/** A preview stands only for the form as it was. */
function withdrawPreview(box) {
  box.turn = null;
  box.replaceChildren();
}

const notesOf = (notes) => notes?.map((one) => (one.code ? h("p", { class: "warn" }, said(one)) : original(one)));

function effectOf({ bills, days, notes, newly_failing }) {
  const sign = (value) => `${value > 0 ? "+" : value < 0 ? "−" : ""}${money(Math.abs(value))}`;
  const billed = (name) => (bill) => [bill[name] == null ? "–" : money(bill[name]), bill[`unpriced_${name}`] > 0 && h("small", { class: "warn" }, t("plus usage without a price"))];
  const used = (name) => (day) => (day[name] == null ? t("no figures") : number(day[name], 3));
  return [
    h("h3", {}, t("Effect on bills")),
    hasRows(bills) ? table({ ...bills, isCapped: true }, [
      [t("Name"), fullName], [t("Period"), (bill) => bill.period, "short"], [t("Before"), billed("before"), "number"], [t("After"), billed("after"), "number"],
      [t("Change"), (bill) => [h("b", {}, sign(bill.change)), Boolean(bill.adjustments) && h("small", {}, t("{0} adjusts a closed period", sign(bill.adjustments)))], "number"],
    ], 6) : note(t("No bill changes.")),
    hasRows(days) && [h("h3", {}, t("Daily totals that move")), table({ ...days, isCapped: true }, [
      [t("Day"), (day) => day.day], [t("Point"), (day) => days.items.some((other) => other.subject !== day.subject) && day.subject],
      [t("Before"), used("old_value"), "number"], [t("After"), used("new_value"), "number"],
    ], 4)],
    newly_failing.length > 0 && h("p", { class: "warn" }, t("It would then need attention: {0}", [...new Set(newly_failing.map(failingName))].join(t(", ")))),
    notesOf(notes),
  ];
}
const FAILING_AS = { completeness: "entry_incomplete", priced: "entry_unpriced" };
const failingName = (check) => (FAILING_AS[check] ? say(FAILING_AS[check]) : { usual_usage: t("Anomaly"), silent_points: t("A silent meter") }[check] ?? checkTitle(check));

/** The button that makes a rehearsed change. Afterwards the page is drawn afresh, at `next` if given. */
function applyButton(box, rehearsal, text, doneText, next) {
  const apply = async () => {
    const done = await job(box, `jobs/${rehearsal.id}/apply`);
    if (!done) return;
    const undoing = h("div");
    const undo = done.result.can_undo && button(t("Undo"), () => proposeUndo(undoing, done.result.number));
    const target = next?.();
    show(notice, h("div", { class: "done" }, h("b", {}, doneText), " ", undo, " ", button("×", () => notice.replaceChildren(), "quiet"), undoing));
    notice.isFresh = true;
    if (target && target !== location.hash) location.hash = target;
    else draw();
  };
  return h("p", { class: "steps" }, button(text, apply, "primary"), button(t("Cancel"), () => withdrawPreview(box)));
}

/** Shows in `box` what a change would do, and offers to make it. */
async function propose(box, change, text, doneText, path = "actions") {
  const rehearsal = await job(box, path, change);
  if (rehearsal) show(box, effectOf(rehearsal.result), applyButton(box, rehearsal, text, doneText));
}
const proposeUndo = (box, number) => propose(box, null, t("Undo it"), t("It has been undone."), `actions/${number}/undo`);

/** Gives the upload's id and whether it is a table of the registry, or null. */
function upload(box, file) {
  show(box, progressOf({ step: "sending" }));
  return new Promise((resolve) => {
    const sending = new XMLHttpRequest();
    sending.open("POST", `uploads?${query({ name: file.name })}`);
    sending.setRequestHeader("Authorization", `Bearer ${storedToken()}`);
    sending.responseType = "json";
    sending.upload.onprogress = ({ loaded, total }) => show(box, progressOf({ step: "sending", done: loaded, total }));
    sending.onloadend = () => {
      if (sending.status !== 200) show(box, problemOf(errorOf(sending.status, sending.response)));
      resolve(sending.status === 200 ? sending.response : null);
    };
    if (file.size <= MOST_BYTES) return sending.send(file);
    show(box, problemOf(errorOf(413)));
    resolve(null);
  });
}

const fetchFile = (path, name) => request(path).then((reply) => reply.blob()).then((blob) => saveAs(name, blob), (error) => show(notice, problemOf(error)));

const actionName = lookUp({
  load: ["Loaded", "载入"], repair: ["Corrected", "修正"], rename: ["Merged", "合并"], revoke: ["Took a repair back", "撤销修正"], withdraw: ["Discarded", "作废"],
  replay: ["Read again", "重新读取"], registry: ["Changed the registry", "更改登记表"], close: ["Closed", "结算"], undo: ["Undid an action", "撤销操作"],
});

async function historyView() {
  const [done] = await Promise.all([request("actions/done").then((reply) => reply.json()), ask("frame")]);
  const line = (action) => {
    const box = h("div"), more = action.count - action.points.length;
    const what = [action.files?.join(", "), action.period, action.action !== "undo" && action.kinds?.map(kindName).join(", "),
      ...action.points.map((point) => link(pageOf(point), fullName(point))), more > 0 && t("{0} more", number(more))];
    return h("li", {}, h("div", { class: "soft" }, minute(action.time)), h("div", {}, between(" · ", [h("b", {}, actionName(action.action)), ...what]),
      h("p", { class: "steps" }, soft(t("by {0}", action.client_id)), action.is_undone && soft(t("(undone)")), action.can_undo && button(t("Undo"), () => proposeUndo(box, action.number))), box));
  };
  return section(t("Done on this page"), done.length ? h("ol", { class: "attention" }, done.map(line)) : note(t("Nothing yet.")));
}

VIEWS.history = historyView;
