// Saves what the page shows, and the files that the server makes.

function saveAs(name, blob) {
  const anchor = h("a", { href: URL.createObjectURL(blob), download: name });
  anchor.click();
  setTimeout(() => URL.revokeObjectURL(anchor.href), 60_000);
}

function csvOf(rows) {
  const cell = (value) => (typeof value === "number" ? value : `"${String(value ?? "").replaceAll('"', '""')}"`);
  return rows.map((row) => `${row.map(cell).join(",")}\r\n`).join("");
}

/** A spreadsheet would run a text that begins like a formula, so such a text gets an apostrophe. */
const asText = (value) => (typeof value === "string" && /^\s*[-=+@]/.test(value) ? `'${value}` : value);

/** `rows` gives the header and then the rows. Excel needs the byte order mark to read UTF-8. */
function downloadButton(title, rows) {
  const save = () => saveAs(`${title} ${frame.first} ${frame.last}.csv`, new Blob(["\ufeff", csvOf(rows().map((row) => row.map(asText)))], { type: "text/csv" }));
  return h("button", { type: "button", class: "quiet", onclick: save, "aria-label": t("Download {0} as CSV", title) }, "↓ CSV");
}

/** A list's plain fields, with each event in words. */
function rowsOf(items) {
  const flat = items.map(({ code, facts, text, ...fields }) => (code ? { ...fields, detail: say(code, facts) } : fields));
  const names = [...new Set(flat.flatMap((item) => Object.keys(item).filter((name) => typeof item[name] !== "object")))];
  return [names, ...flat.map((item) => names.map((name) => item[name]))];
}
