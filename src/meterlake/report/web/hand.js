// A round of reading meters by hand. What has been typed is kept on the device until it is loaded.

const TYPING_MILLISECONDS = 800;
const roundName = () => `meterlake round of ${session.client}`;
const savedRound = () => JSON.parse(localStorage.getItem(roundName()) ?? "{}");

function dialLine(dial, when, edited) {
  const key = JSON.stringify(pointOf(dial)), doubt = h("small", { class: "warn", role: "status" });
  const input = h("input", { type: "number", step: "any", inputmode: "decimal", value: savedRound()[key]?.value, "aria-label": t("Reading of {0}", fullName(dial)) });
  const judge = () => {
    const value = input.valueAsNumber;
    doubt.textContent = value < (dial.expected_from ?? dial.last_reading ?? -Infinity) ? t("Lower than expected. Look again.") : value > (dial.expected_to ?? Infinity) ? t("Higher than expected. Look again.") : "";
  };
  input.oninput = () => {
    localStorage.setItem(roundName(), JSON.stringify({ ...savedRound(), [key]: input.value ? { value: input.valueAsNumber, time: when.value } : undefined }));
    judge();
    edited();
  };
  judge();
  const known = dial.last_read ? t("{0} on {1}", exact(dial.last_reading), dial.last_read) : t("not read yet");
  return h("li", {}, h("div", {}, h("b", {}, fullName(dial)), h("small", {}, between(" · ", [dial.name && dial.sign, dial.serial, known]))),
    h("div", {}, input, " ", dial.unit, dial.expected_from != null && h("small", {}, t("Expected: {0}", span(exact(dial.expected_from), exact(dial.expected_to)))), doubt));
}

/** The round becomes a file in the standard columns, and is loaded like any other. */
async function previewRound(box) {
  const rows = Object.entries(savedRound()).map(([key, { value, time }]) => [...JSON.parse(key), time.replace("T", " "), value]);
  if (!rows.length) return show(box, note(t("Enter at least one reading.")));
  const name = `readings-${rows[0][3].replace(" ", "-").replaceAll(":", "")}.csv`;
  const sent = await upload(box, new File([csvOf([["building", "meter", "funcid", "receivetime", "data"], ...rows])], name));
  if (sent) previewLoad(box, { upload: sent.upload }, {}, { done: () => localStorage.removeItem(roundName()) });
}

async function handView({ text = "" }) {
  await ask("frame");
  const [list, box] = [h("div"), h("div")], words = h("input", { value: text });
  const when = h("input", { type: "datetime-local", required: true, value: Object.values(savedRound())[0]?.time });
  const listDials = async () => {
    const found = await job(list, `dials/find?${query({ text, time: when.value })}`);
    if (!found) return;
    const { items, count, time } = found.result;
    when.value ||= minute(time).replace(" ", "T");
    if (!items.length) return show(list, note(text ? t("The lake has nothing of this name.") : t("No meter is read by hand. Find the meters by their names.")));
    show(list, form(() => when.reportValidity() && previewRound(box), h("ol", { class: "round" }, items.map((dial) => dialLine(dial, when, () => withdrawPreview(box)))),
      count > items.length && note(t("{0} more are not listed here.", number(count - items.length))), h("button", { class: "primary" }, t("Check the readings"))));
  };
  // The expected ranges depend on the time, so they are asked for again once it has been typed.
  let typing;
  when.oninput = () => {
    withdrawPreview(box);
    if (!when.value) return;
    localStorage.setItem(roundName(), JSON.stringify(Object.fromEntries(Object.entries(savedRound()).map(([key, one]) => [key, { ...one, time: when.value }]))));
    withdrawPreview(list);
    show(list, progressOf({}));
    clearTimeout(typing);
    typing = setTimeout(listDials, TYPING_MILLISECONDS);
  };
  listDials();
  return section(t("Hand readings"), form(() => { location.hash = to("hand", { text: words.value }); },
    h("div", { class: "fields" }, field(t("Building or meter"), words)), h("button", {}, t("Find"))), field(t("Read at"), when), list, box);
}

VIEWS.hand = handView;
