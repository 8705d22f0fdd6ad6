// Elements, numbers and days. Text always enters the page as a text node, so a name can never become markup.

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (name.startsWith("on")) element[name] = value;
    else if (value != null && value !== false) element.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) if (child != null && child !== false) element.append(child);
  return element;
}
const h = (tag, attributes, ...children) => filled(document.createElement(tag), attributes, children);
const s = (tag, attributes, ...children) => filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const soft = (...children) => h("span", { class: "soft" }, children);
const note = (...children) => h("p", { class: "soft" }, children);
const section = (title, ...children) => h("section", {}, h("h2", {}, title), children);
const between = (separator, parts) => parts.filter(Boolean).flatMap((part, at) => (at ? [separator, part] : [part]));

function number(value, decimals = Math.abs(value) >= 1000 ? 0 : Math.abs(value) >= 100 ? 1 : 2) {
  const isTiny = Math.abs(value) > 1e-6 && Math.abs(value) < 0.1;
  return value.toLocaleString("en", isTiny ? { maximumSignificantDigits: 2 } : { maximumFractionDigits: decimals, signDisplay: "negative" });
}
const amount = (value, unit, decimals) => `${number(value, decimals)} ${unit ?? ""}`.trim();
const money = (value) => `${value.toLocaleString("en", { minimumFractionDigits: 2, maximumFractionDigits: 2 })} ${frame.currency ?? ""}`.trim();
const roundMoney = (value) => amount(value, frame.currency, Math.abs(value) < 100 ? 2 : 0);
const exact = (value) => value.toLocaleString("en", { maximumFractionDigits: 6 });
// Rounded down, so that 100% is said only of the whole.
const percent = (share) => `${Math.floor(1000 * share + 1e-3) / 10}%`;
const isWhole = (share) => share > 1 - 1e-6;
const signed = (share) => `${share < 0 ? "−" : "+"}${Math.abs(100 * share).toFixed(1)}%`;

// A day is its ISO text. Reckoning in UTC keeps the browser's own time zone out of it.
const DAY_MS = 864e5;
const addDays = (day, count) => new Date(Date.parse(day) + count * DAY_MS).toISOString().slice(0, 10);
const addMonths = (day, count) => new Date(Date.UTC(day.slice(0, 4), day.slice(5, 7) - 1 + count, day.slice(8, 10))).toISOString().slice(0, 10);
const monthName = (month, options = { year: "numeric", month: "long" }) => new Date(`${month.slice(0, 7)}-01`).toLocaleDateString(isChinese() ? "zh-CN" : "en", { ...options, timeZone: "UTC" });
const daysFrom = (first, day) => Math.round((Date.parse(day) - Date.parse(first)) / DAY_MS);
const weekday = (day) => (new Date(day).getUTCDay() + 6) % 7;
const monday = (day) => addDays(day, -weekday(day));
const span = (first, last) => (first === last ? first : t("{0} to {1}", first, last));
const minute = (time) => time.slice(0, 16).replace("T", " ");

/** Days as ranges: "2024-07-04, 2024-07-12 to 2024-07-13". */
function dayRanges(days) {
  const ranges = [];
  for (const day of days) {
    if (ranges.length && addDays(ranges.at(-1)[1], 1) === day) ranges.at(-1)[1] = day;
    else ranges.push([day, day]);
  }
  return ranges.map((range) => span(...range)).join(", ");
}

/** A list's first entries, a button for the rest in hand, and a word on those that are not. */
function excerpt(list, shown, draw) {
  const box = h("div", { class: "folded" }, draw((at) => (at >= shown ? "later" : null)));
  const [held, lacking] = [list.items.length, list.count - list.items.length];
  if (address().params.limit) box.className = "";
  else if (held > shown) {
    const unfold = (event) => { box.className = ""; event.target.remove(); };
    box.append(h("p", {}, h("button", { onclick: unfold }, t(lacking ? "Show {0}" : "Show all {0}", number(held)))));
  }
  if (lacking) {
    const more = isLive ? link(here({ limit: Math.max(1000, 5 * held) }), t("Load more")) : t("meterlake report --serve has them all.");
    box.append(note(t("{0} more are not listed here.", number(lacking)), " ", list.isCapped ? null : more));
  }
  return box;
}

/** `columns` are [title, cell of a row, class]. A column that is empty in every row is left out. */
function table(list, columns, shown = 15) {
  const cells = list.items.map((row) => columns.map(([, cell]) => cell(row)));
  const used = columns.map((_, at) => at).filter((at) => cells.some((row) => row[at]));
  const cell = (row, at) => h("td", { class: columns[at][2], "data-title": columns[at][0] }, row[at] || null);
  const box = excerpt(list, shown, (classOf) =>
    h("table", {},
      h("thead", {}, h("tr", {}, used.map((at) => h("th", { class: columns[at][2] }, columns[at][0])))),
      h("tbody", {}, cells.map((row, place) => h("tr", { class: classOf(place) }, used.map((at) => cell(row, at)))))));
  return filled(box, {}, [!list.isCapped && h("div", { class: "legend" }, downloadButton(t("Table"), () => rowsOf(list.items)))]);
}
const whole = (items) => ({ count: items.length, items });
const hasRows = (list) => list?.count > 0;
