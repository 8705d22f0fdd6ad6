// Addresses, and where answers come from: the page itself when it is a file, or else the server.

const answers = JSON.parse(document.getElementById("answers").textContent);
const isLive = !answers;
/** The period, the lake's version and the like, as of the last answer. */
let frame = answers?.frame;

const KEY = ["layer", "building", "sign", "part"];
const keyOf = (row) => Object.fromEntries(KEY.map((name) => [name, row[name] ?? ""]));
const query = (params) => new URLSearchParams(Object.entries(params).filter(([, value]) => value != null && value !== "")).toString();

function address() {
  const [, view, params] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/);
  return { view: view || "overview", params: Object.fromEntries(new URLSearchParams(params)) };
}

/** The address of a view, in the present period and language. */
function to(view, params = {}) {
  const { first, last, lang } = address().params;
  return `#/${view}?${query({ first, last, lang, ...params })}`;
}
const here = (changes) => to(address().view, { ...address().params, ...changes });
const link = (href, ...children) => h("a", { href }, children);
const pageOf = (row) => (row.layer === "portfolio" ? to("overview") : to("subject", keyOf(row)));

/** A day outside the period, as on a curve that was stepped beyond it, brings its own week. */
function explainOf(row, day) {
  const isBeyond = day && (day < frame.first || day > frame.last);
  return to("explain", { ...keyOf(row), day, ...(isBeyond && { first: monday(day), last: addDays(monday(day), 6) }) });
}

function fromFile(name, params) {
  if (name === "search") {
    const words = params.text.toLowerCase().split(/\s+/);
    const found = answers.search.items.filter((row) => words.every((word) => row.text.includes(word)));
    return { count: found.length, items: found.slice(0, 500) };
  }
  return params.layer ? answers[name]?.[KEY.map((part) => params[part]).join("\x1f")] : answers[name];
}

/** Null or undefined if there is no such answer. `days` asks about other days than the period's. */
async function ask(name, params = {}, days = null) {
  if (!isLive) return fromFile(name, params);
  const { first, last, limit } = address().params;
  const reply = await fetch(`${name}?${query({ first, last, limit, ...params, ...days })}`).catch(() => {
    throw new Error(t("The server does not answer. Start it again with: meterlake report --serve"));
  });
  const body = await reply.json();
  if (!reply.ok) throw new Error(body.error);
  if (!days) frame = body.frame;
  return body.answer;
}
