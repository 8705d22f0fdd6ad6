// Draws the view that the address names, with the header and footer around it.

const [header, main, footer] = ["header", "main", "footer"].map((tag) => document.querySelector(tag));
const searchBox = h("input", { type: "search" });
const [topBar, periodBar] = [h("div", { class: "bar" }), h("div")];
const [titleLink, languageLink] = [h("a", { class: "title" }), h("a", { class: "button" })];
/** `notice` says what has just been done. It stays until another view opens. */
const [account, notice] = [h("span"), h("div", { class: "notice", role: "status" })];
topBar.append(titleLink, searchBox, languageLink, account);
header.append(topBar, periodBar);
document.body.append(notice);

// Typing adds one entry to the history, not one for each letter.
searchBox.oninput = () => {
  const found = to("search", { text: searchBox.value });
  if (address().view === "search") location.replace(found);
  else location.hash = found;
};

/** The periods that people usually want, counted back from the newest figures. */
function presets() {
  const { newest } = frame, year = newest.slice(0, 4), start = `${newest.slice(0, 8)}${String(frame.billing_day).padStart(2, "0")}`;
  const month = start > newest ? addMonths(start, -1) : start;
  const earlier = [1, 2, 3].map((back) => [monthName(addMonths(month, -back)), addMonths(month, -back), addDays(addMonths(month, 1 - back), -1)]);
  return [
    [monthName(month), month, newest], ...earlier, [t("The last 7 days"), addDays(newest, -6), newest], [t("The last 31 days"), addDays(newest, -30), newest],
    [t("The last 12 whole months"), addMonths(month, -12), addDays(month, -1)], [t("The year {0}", year), `${year}-01-01`, newest],
    [t("The year {0}", year - 1), `${year - 1}-01-01`, `${year - 1}-12-31`],
  ].filter(([, , last]) => last >= frame.oldest);
}

function presetChoice(days) {
  const all = frame.newest ? presets() : [], shown = all.findIndex(([, first, last]) => first === frame.first && last === frame.last);
  const option = ([text, first, last], position) => h("option", { value: days(first, last), selected: position === shown }, text);
  return frame.newest && h("select", { "aria-label": t("Period"), onchange: ({ target }) => { location.hash = target.value || location.hash; } },
    h("option", { value: "" }, t("Other days")), all.map(option));
}

function periodChoice() {
  const text = h("span", { class: isLive ? "print-only" : null }, span(frame.first, frame.last));
  if (!isLive) return h("p", { class: "soft" }, text);
  const days = (first, last) => here({ first, last, week: null, day: null });
  const field = (value, title) => h("input", { type: "date", value, required: true, "aria-label": title });
  const [first, last] = [field(frame.first, t("First day")), field(frame.last, t("Last day"))];
  // From a period that has only begun, the step back leads to the whole one before.
  const begin = `${frame.periods[0]}-${String(frame.billing_day).padStart(2, "0")}`;
  const before = frame.billing === "begun" ? [addMonths(begin, -1), addDays(begin, -1)] : frame.before;
  const choose = (event) => { event.preventDefault(); location.hash = days(first.value, last.value); };
  return h("form", { class: "bar steps", onsubmit: choose }, text, presetChoice(days),
    h("a", { class: "button", href: days(...before), "aria-label": t("Period before") }, "‹"), first, last,
    h("a", { class: "button", href: days(...frame.after), "aria-label": t("Period after") }, "›"), h("button", {}, t("Show")));
}

function drawHeader({ view, params }) {
  const isOut = HAS_TOKENS && !session, isTenant = frame?.tenants.length > 0;
  const tabs = {
    overview: t("Overview"), ...(!isTenant && { attention: t("Needs attention") }), bills: t("Bills"), compare: t("Compare"), log: t("Events and restatements"),
    ...(session?.may_act && { load: t("Load a file"), hand: t("Hand readings"), history: t("Done here") }),
  };
  searchBox.hidden = isOut;
  account.replaceChildren(session ? h("button", { onclick: () => { signOut(); draw(); } }, t("Sign out {0}", session.client)) : "");
  filled(titleLink, { href: to("overview") }, []).textContent = frame?.title ?? "meterlake";
  filled(languageLink, { href: here({ lang: isChinese() ? "en" : "zh" }) }, []).textContent = isChinese() ? "English" : "中文";
  filled(searchBox, { placeholder: t("Find a meter, node or tenant"), "aria-label": t("Find a meter, node or tenant") }, []);
  if (document.activeElement !== searchBox || view !== "search") searchBox.value = (view === "search" && params.text) || "";
  const tab = ([name, text]) => h("a", { href: to(name), "aria-current": name === view && "page" }, text);
  const hasPeriod = frame && !["load", "hand", "history", "close"].includes(view);
  periodBar.replaceChildren(isOut ? "" : h("nav", { class: "tabs" }, Object.entries(tabs).map(tab)), hasPeriod ? periodChoice() : "");
}

function whatIsLeftOut() {
  const { pages, curves } = answers.left_out;
  const parts = [t("other days"), t("single readings"), curves > 0 && t("{0} curves", number(curves)), pages > 0 && t("{0} pages", number(pages))];
  return h("p", {}, t("This file leaves out: {0}. For all of it, run meterlake report --serve.", parts.filter(Boolean).join(t(", "))));
}

async function contentOf(view, params) {
  try {
    if (HAS_TOKENS && !storedToken()) return signInView();
    if (HAS_TOKENS) session ??= await (await request("session/me")).json();
    return await (Object.hasOwn(VIEWS, view) ? VIEWS[view] : overviewView)(params);
  } catch (error) {
    if (!HAS_TOKENS || !(error.status === 401 || (error.status === 403 && !session))) return section(t("This view cannot be shown"), h("p", {}, error.message), link("#/", t("Overview")));
    signOut();
    return signInView(error.message);
  }
}

let latest = 0, lastPlace = "";

async function draw() {
  const turn = ++latest, { view, params } = address();
  main.ariaBusy = "true";
  delete main.dataset.shows;
  document.documentElement.lang = isChinese() ? "zh-CN" : "en";
  const content = await contentOf(view, params);
  if (turn !== latest) return;
  drawHeader({ view, params });
  main.replaceChildren(h("div", {}, content));
  drawAll((box) => box.clientWidth);
  if (!notice.isFresh) notice.replaceChildren();
  notice.isFresh = false;
  footer.replaceChildren();
  if (frame) {
    const version = h("p", {}, t("Lake version {0}, published {1} ({2}).", frame.version, minute(frame.published), frame.zone));
    footer.replaceChildren(version, isLive ? "" : whatIsLeftOut());
    document.title = between(" · ", [main.querySelector("h1")?.textContent, frame.title, span(frame.first, frame.last)]).join("");
  }
  // Stepping through weeks or days keeps the place on the page. Another subject starts at its top.
  const place = query({ view, ...keyOf(params) });
  if (place !== lastPlace) scrollTo(0, 0);
  lastPlace = place;
  main.ariaBusy = "false";
  main.dataset.shows = location.hash;
}

addEventListener("hashchange", draw);
draw();
