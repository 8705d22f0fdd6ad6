// Loads a file: shows what it holds, asks what it leaves open, and then loads it.

const TYPES = ["Acc", "Interval", "Net", "Resetting", "Prepaid", "Inst", "InAc", "Boolv"];
const UNITS = ["kWh", "Wh", "MWh", "kW", "W", "m3", "L", "GJ", "°C"];
const both = (english, chinese) => [english, chinese];

/** The options for reading a file that the page offers. `among` are choices, and `like` are suggestions. */
const OPTIONS = {
  building: { title: both("Which building is it of?", "属于哪栋建筑？") },
  meter_id: { title: both("Which meter is it of?", "是哪块表的数据？") },
  meter: { title: both("Which column names the meter?", "哪一列是表号？"), isColumn: true },
  time: { title: both("Which columns hold the time?", "哪些列是时间？"), isColumn: true, repeats: true },
  value: { title: both("Which columns hold the readings?", "哪些列是读数？"), isColumn: true, repeats: true },
  type: { title: both("What do the values hold?", "数值表示什么？"), among: () => TYPES.map((type) => [type, typeName(type)]) },
  unit: { title: both("In which unit are the values?", "数值的单位是什么？"), like: UNITS },
  stamp: { title: both("Does a time name the start or the end of its interval?", "时间标记的是区间的开始还是结束？"), among: () => [["start", t("The start")], ["end", t("The end")]] },
  timezone: { title: both("Which time zone are the times in?", "时间属于哪个时区？"), like: ["UTC", "Etc/GMT-1", "Etc/GMT-8", ...Intl.supportedValuesOf("timeZone")] },
  date_order: { title: both("In which order are the dates?", "日期的书写顺序是什么？"), among: () => [["dmy", t("Day, month, year")], ["mdy", t("Month, day, year")], ["ymd", t("Year, month, day")]] },
  decimal: { title: both("Which is the decimal mark?", "小数点是哪个符号？"), among: () => [[".", "1,234.5"], [",", "1.234,5"]] },
  encoding: { title: both("In which encoding is the text?", "文本是什么编码？"), like: ["gb18030", "cp1252", "utf-16", "utf-8"] },
  multiplier: { title: both("What are the readings multiplied by?", "读数的倍率是多少？"), isColumn: true },
  time_end: { title: both("Which columns hold each row's end?", "哪些列是结束时间？"), isColumn: true, repeats: true },
  end_day: { title: both("Does a row cover the date that is its end?", "每行是否包含其结束日期当天？"), among: () => [["included", t("Yes")], ["excluded", t("No")]] },
  collect_cycle: { title: both("How long is the time between readings?", "两次读数相隔多久？"), like: ["15min", "30min", "1h", "1d"] },
  period: { title: both("Which column numbers the periods of a day?", "哪一列是当天的时段序号？"), isColumn: true },
  period_length: { title: both("How long is a numbered period?", "每个时段有多长？"), like: ["15min", "30min", "1h"] },
  wide: { title: both("What does each column of values stand for?", "每个数值列代表什么？"), among: () => [["meters", t("A meter")], ["times", t("A time of day")]] },
  funcid: { title: both("Which column says what a row measures?", "哪一列表示测量项？"), isColumn: true },
  funcid_suffix: { title: both("Which columns tell a meter's series apart?", "哪些列用于区分同一块表的多路数据？"), isColumn: true, repeats: true },
  funcid_type: { title: both("The type of each quantity, as NAME=TYPE:UNIT", "各测量项的类型，写作 名称=类型:单位"), repeats: true },
  meter_suffix: { title: both("Which columns tell meters of one id apart?", "哪些列用于区分同号的表？"), isColumn: true, repeats: true },
  building_column: { title: both("Which column names the building?", "哪一列是建筑？"), isColumn: true },
  unit_column: { title: both("Which column holds the unit?", "哪一列是单位？"), isColumn: true },
  quality: { title: both("Which column marks estimates?", "哪一列标记估算值？"), isColumn: true },
  estimated: { title: both("Which marks mean estimated?", "哪些标记表示估算？"), repeats: true },
  where: { title: both("Read only the rows where COLUMN=TEXT, or COLUMN!=TEXT", "只读取满足 列=文本 或 列!=文本 的行"), repeats: true },
  ignore: { title: both("Which columns are left out on purpose?", "哪些列有意不读？"), isColumn: true, repeats: true },
  sheet: { title: both("Which sheet is it on?", "在哪个工作表？") },
  separator: { title: both("What separates the columns?", "列之间用什么分隔？"), like: [",", ";", "\\t", "|"] },
  skip_rows: { title: both("How many lines at the top are no data?", "开头有几行不是数据？") },
  skip_footer: { title: both("How many rows at the bottom are no data?", "末尾有几行不是数据？") },
};
const ALWAYS_OFFERED = ["building", "meter_id"];

const reasonName = lookUp({
  field_count: ["The number of cells is wrong", "列数不对"], not_a_row: ["It is no row of the table", "不是表格中的行"], bad_encoding: ["The text cannot be read", "文本编码有误"],
  bad_id: ["The meter's id is missing", "缺少表号"], too_long: ["A text is too long", "文本过长"], bad_time: ["The time cannot be read", "时间无法识别"],
  bad_end: ["The end is not after the start", "结束时间有误"], time_too_old: ["The time is too long ago", "时间过早"], time_in_future: ["The time is in the future", "时间在未来"],
  time_does_not_exist: ["The clocks skipped that time", "该时间因夏令时而不存在"], time_ambiguous: ["That time occurs twice", "该时间因夏令时而重复"],
  not_a_number: ["The value is not a number", "数值不是数字"], no_value: ["There is no value", "没有数值"], total_row: ["It is a row of totals", "合计行"],
});

let suggestions = 0;
function suggesting(value, like, title) {
  const id = `like${++suggestions}`;
  return h("span", {}, h("input", { value, list: like && id, "aria-label": title }), like && h("datalist", { id }, like.map((one) => h("option", { value: one }))));
}
const choosing = (value, among, title) => h("select", { "aria-label": title }, [["", ""], ...among].map(([own, text]) => h("option", { value: own, selected: own === value }, text)));
const valuesIn = (element) => [...element.querySelectorAll("input, select")].map((input) => input.value.trim());

/** One column of readings, which an option writes as COLUMN=FUNCID:TYPE:UNIT. */
function valueInputs(text, columns) {
  const [, column, stated = ""] = text.match(/^(.*?)(?:=([^=]*))?$/s), [funcid, type, ...unit] = stated.split(":");
  return h("div", { class: "fields value" },
    field(t("Column"), suggesting(column, columns)), field(t("Its name in the registry (funcid)"), suggesting(funcid)),
    field(t("Kind"), choosing(type, OPTIONS.type.among())), field(t("Unit"), suggesting(unit.join(":"), UNITS)));
}

/** An option's inputs, and a function that reads them. */
function optionField(name, given, columns) {
  const { title, among, like, isColumn, repeats } = OPTIONS[name], words = inLanguage(title), values = repeats ? [...(given ?? []), ""] : [String(given ?? "")];
  const input = (value) => (name === "value" ? valueInputs(value, columns) : among ? choosing(value, among(), words) : suggesting(value, isColumn ? columns : like, words));
  const inputs = values.map(input), element = h("div", { class: `field ${name === "value" ? "all" : ""}` }, h("span", {}, words), inputs);
  const spec = ([column, ...stated]) => column && `${column}=${stated.join(":")}`.replace(/=?:*$/, "");
  const read = () => (name === "value" ? inputs.map(valuesIn).map(spec) : valuesIn(element)).filter(Boolean);
  return { name, element, read: () => (repeats ? read() : read()[0]) };
}

/** The options that a question names come first. All others are folded away. */
function optionsForm(options, columns, asked, again) {
  const fields = Object.keys(OPTIONS).map((name) => optionField(name, options[name], columns));
  const [first, others] = [true, false].map((wanted) => fields.filter(({ name }) => asked.includes(name) === wanted).map(({ element }) => element));
  const read = () => {
    const found = Object.fromEntries(Object.entries({ ...options, ...Object.fromEntries(fields.map((one) => [one.name, one.read()])) }).filter(([, value]) => value != null && value.length !== 0));
    // A meter or a building that has just been named takes the place of the column that named it.
    for (const [own, rival] of [["meter_id", "meter"], ["meter", "meter_id"], ["building", "building_column"], ["building_column", "building"]]) {
      if (found[own] && !options[own]) delete found[rival];
    }
    return found;
  };
  return form(() => again(read()), h("div", { class: "fields" }, first),
    h("details", {}, h("summary", {}, t("Other ways to read the file")), h("div", { class: "fields" }, others)), h("button", {}, t("Read it this way")));
}

function sampleOf(columns) {
  const sample = Object.entries(columns).map(([name, cells]) => ({ name, cells }));
  return sample.length > 0 && table({ ...whole(sample), isCapped: true }, [[t("Column"), (one) => one.name], [t("Some of its cells"), (one) => one.cells.join(" · "), "wide"]], 8);
}

function pointsOf({ points, files, quarantine }) {
  const rows = (name) => number(sum(files, name));
  const kind = (point) => (point.data_type ? [typeName(point.data_type), point.multiplier !== 1 && h("small", {}, t("multiplier {0}", number(point.multiplier, 6)))]
    : h("span", { class: "warn" }, t("no type, so no figures")));
  return [
    h("p", {}, t("{0} rows: {1} new, {2} already loaded, {3} overruled by other readings, {4} set apart.", ...["read", "accepted", "duplicate", "superseded", "quarantined"].map((name) => rows(`rows_${name}`)))),
    quarantine.map((bad) => h("p", { class: "warn" }, t("{0}: {1} rows, first on line {2}", reasonName(bad.reason), number(bad.count), bad.line), h("small", {}, bad.raw.slice(0, 200)))),
    table({ ...points, isCapped: true }, [
      [t("Point"), (point) => [fullName(point), h("small", {}, between(" · ", [point.name && keyText(point), point.is_new && h("span", { class: "warn" }, t("new to the lake"))]))]],
      [t("Kind"), kind], [t("Readings"), (point) => number(point.readings), "number"], [t("When"), (point) => span(minute(point.since), minute(point.until))],
      [t("On those days"), (point) => point.value != null && [amount(point.value, point.unit), point.is_mean && h("small", {}, t("on average"))], "number"],
      [t("Usage added"), (point) => point.added != null && amount(point.added, point.unit), "number"],
    ], 20),
  ];
}

const ASKS = /--([a-z][a-z-]*)/g;

/** A question's sentences, without those that speak of the command line. */
function questionInWords(text) {
  const plain = text.split(/(?<=[.?])\s+/).filter((sentence) => !/--[a-z]|meterlake /.test(sentence)).join(" ");
  return [!isChinese() && plain && h("p", {}, plain), (isChinese() || plain !== text) && h("details", {}, h("summary", {}, t("The full message")), h("p", { lang: "en", class: "lines" }, text))];
}

/** Rehearses a load, and shows its points or its question. `source` names an upload or a delivery. */
async function previewLoad(box, source, options = {}, { columns = {}, done } = {}) {
  const rehearsal = await job(box, "actions", { action: "load", ...source, options });
  const again = (changed, more) => previewLoad(box, { ...source, ...more }, changed, { columns, done });
  if (!rehearsal) return box.querySelector(".problem") && !done && box.append(optionsForm(options, Object.keys(columns), [], again));
  const { result } = rehearsal, refused = result.files.find((file) => file.status === "rejected");
  columns = { ...columns, ...(result.question ?? result.offer)?.columns };
  const asking = (asked) => !done && optionsForm(result.options, Object.keys(columns), asked, again);
  if (result.is_ready) {
    const loaded = h("div"), lacksUnit = result.points.items.some((point) => point.is_new && point.data_type && !point.unit);
    const lacksType = result.points.items.some((point) => !point.data_type);
    const settings = asking([...(result.offer || result.options.time ? ALWAYS_OFFERED : []), lacksType && "type", (lacksType || lacksUnit) && "unit"]);
    const unitless = lacksUnit && h("p", { class: "warn" }, t("The file gives no unit. Name it below, or tariffs and carbon factors will take the figures as they stand."));
    const next = () => { done?.(); return !queue.length && !source.delivery && !done && to("overview", { first: null, last: null }); };
    if (settings) settings.oninput = () => withdrawPreview(loaded);
    show(loaded, effectOf(result), applyButton(loaded, rehearsal, t("Load"), t("{0} has been loaded.", result.files[0].name), next));
    return show(box, h("h3", {}, result.files[0].name), pointsOf(result), result.offer?.text && original(result.offer.text), unitless, settings, loaded);
  }
  if (!refused) return show(box, note(t("This file has been loaded before, so there is nothing to do.")));
  const text = result.question?.text ?? refused.reason, named = [...text.matchAll(ASKS)].map(([, flag]) => flag.replaceAll("-", "_"));
  const isMiscounted = !result.question && named.includes("accept") && refused.rows_declared != null && refused.rows_declared !== refused.rows_read;
  show(box, h("h3", {}, refused.name, t(": "), result.question ? t("a question before it can be loaded") : t("it cannot be loaded as it is read now")),
    isMiscounted ? refusal(refused) : questionInWords(text), sampleOf(columns), asking(named),
    named.includes("accept") && !source.accept && h("p", {}, button(t("Load it as it is"), () => again(result.options, { accept: true }))));
}

async function previewRegistry(box, uploads) {
  const rehearsal = await job(box, "actions", { action: "registry", uploads });
  const line = (one) => h("p", {}, h("b", {}, one.name), t(": "), one.replaces ? t("it replaces the file of this name, which is kept as a copy") : t("a new table of the registry"));
  if (rehearsal) show(box, rehearsal.result.tables.map(line), effectOf(rehearsal.result), applyButton(box, rehearsal, t("Apply"), t("The registry has been changed.")));
}

function dropZone(text, take) {
  const chooser = h("input", { type: "file", multiple: true, "aria-label": text, onchange: () => { take([...chooser.files]); chooser.value = ""; } });
  const drop = (event) => { event.preventDefault(); take([...event.dataTransfer.files]); };
  return h("label", { class: "drop", ondragover: (event) => event.preventDefault(), ondrop: drop }, h("b", {}, text), chooser);
}

/** The files that wait for their turn. Each is previewed once the one before it has been loaded. */
let queue = [];

async function loadView() {
  await ask("frame");
  const [box, registryBox] = [h("div"), h("div")];
  const takeTables = async (files) => {
    const sent = [];
    for (const file of files) sent.push(await upload(registryBox, file));
    if (sent.every(Boolean)) previewRegistry(registryBox, sent.map((one) => one.upload));
  };
  const waiting = h("p", { class: "steps" });
  const take = async ([file, ...rest]) => {
    queue = rest;
    waiting.replaceChildren(...(rest.length ? [soft(t("{0} more files wait.", number(rest.length))), button(t("Skip this file"), () => take(queue))] : []));
    const sent = file && (await upload(box, file));
    if (sent?.is_registry) show(box, note(t("{0} is named like a table of the registry. An administrator uploads those below. If it holds readings, rename it.", file.name)));
    else if (sent) previewLoad(box, { upload: sent.upload });
  };
  if (queue.length) take(queue);
  const tables = session.is_admin && (await (await request("registry/files")).json());
  return [
    section(t("Load readings"), dropZone(t("Drop a file of readings here, or choose one"), take),
      note(t("CSV, Excel, E-files and other exports, of up to 1 GB. Nothing is loaded until you have seen what the file holds.")), waiting, box),
    tables && section(t("The registry"), note(t("Its tables say what the meters are, and who pays what. Download one, edit it, and upload it again.")),
      h("p", { class: "steps" }, tables.map((name) => button(`↓ ${name}`, () => fetchFile(`registry/files/${encodeURIComponent(name)}`, name)))),
      dropZone(t("Drop tables of the registry here, or choose them"), takeTables), registryBox),
  ];
}

VIEWS.load = loadView;
