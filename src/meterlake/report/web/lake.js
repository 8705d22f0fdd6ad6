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

// The page of `serve` sends a token with each request. It is never in a cookie, so no other site can use it.
const TOKEN = "meterlake token";
const MOST_BYTES = 1024 ** 3;
const storedToken = () => sessionStorage.getItem(TOKEN) ?? localStorage.getItem(TOKEN);
/** Whose token it is, and what it allows. */
let session = null;

function errorOf(status, body) {
  const known = {
    0: t("The server does not answer. Try again, or have it started."), 401: t("That token is unknown, or has been revoked."),
    413: t("The file is larger than 1 GB. Send it in parts."), 429: t("Too many requests. Wait a moment."),
  }[status];
  const message = known ?? (body?.cause?.code ? said(body.cause) : body?.error ?? body?.message ?? String(status));
  return Object.assign(new Error(message), { status, body: known ? null : body ?? {} });
}

/** The reply, if it is a success. */
async function request(path, options = {}) {
  const headers = { ...options.headers, ...(HAS_TOKENS && { Authorization: `Bearer ${storedToken()}` }) };
  const reply = await fetch(path, { ...options, headers }).catch(() => { throw errorOf(0); });
  if (!reply.ok) throw errorOf(reply.status, await reply.json().catch(() => null));
  return reply;
}

/** Null or undefined if there is no such answer. `days` asks about other days than the period's. */
async function ask(name, params = {}, days = null) {
  if (!isLive) return fromFile(name, params);
  const { first, last, limit } = address().params;
  const body = await (await request(`${name}?${query({ first, last, limit, ...params, ...days })}`)).json();
  if (!days) frame = body.frame;
  return body.answer;
}
