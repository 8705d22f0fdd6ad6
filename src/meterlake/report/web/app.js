// Draws the view that the address names, with the header and footer around it.

const [header, main, footer] = ["header", "main", "footer"].map((tag) => document.querySelector(tag));
const searchBox = h("input", { type: "search" });
const [topBar, periodBar] = [h("div", { class: "bar" }), h("div")];
const [titleLink, languageLink] = [h("a", { class: "title" }), h("a", { class: "button" })];
topBar.append(titleLink, searchBox, languageLink);
header.append(topBar, periodBar);

// Typing adds one entry to the history, not one for each letter.
searchBox.oninput = () => {
  const found = to("search", { text: searchBox.value });
  if (address().view === "search") location.replace(found);
  else location.hash = found;
};

function periodChoice() {
  const text = h("span", { class: isLive ? "print-only" : null }, span(frame.first, frame.last));
  if (!isLive) return h("p", { class: "soft" }, text);
  const days = (first, last) => here({ first, last, week: null, day: null });
  const field = (value, title) => h("input", { type: "date", value, required: true, "aria-label": title });
  const [first, last] = [field(frame.first, t("First day")), field(frame.last, t("Last day"))];
  const choose = (event) => { event.preventDefault(); location.hash = days(first.value, last.value); };
  return h("form", { class: "bar steps", onsubmit: choose }, text,
    h("a", { class: "button", href: days(...frame.before), "aria-label": t("Period before") }, "‹"), first, last,
    h("a", { class: "button", href: days(...frame.after), "aria-label": t("Period after") }, "›"), h("button", {}, t("Show")));
}

function drawHeader({ view, params }) {
  const tabs = { overview: t("Overview"), attention: t("Needs attention"), bills: t("Bills"), log: t("Events and restatements") };
  filled(titleLink, { href: to("overview") }, []).textContent = frame?.title ?? "meterlake";
  filled(languageLink, { href: here({ lang: isChinese() ? "en" : "zh" }) }, []).textContent = isChinese() ? "English" : "中文";
  filled(searchBox, { placeholder: t("Find a meter, node or tenant"), "aria-label": t("Find a meter, node or tenant") }, []);
  if (document.activeElement !== searchBox || view !== "search") searchBox.value = params.text ?? "";
  const tab = ([name, text]) => h("a", { href: to(name), "aria-current": name === view && "page" }, text);
  periodBar.replaceChildren(frame ? periodChoice() : "", h("nav", { class: "tabs" }, Object.entries(tabs).map(tab)));
}

function whatIsLeftOut() {
  const { pages, curves } = answers.left_out;
  const parts = [t("other days"), t("single readings"), curves > 0 && t("{0} curves", number(curves)), pages > 0 && t("{0} pages", number(pages))];
  return h("p", {}, t("This file leaves out: {0}. For all of it, run meterlake report --serve.", parts.filter(Boolean).join(t(", "))));
}

let latest = 0, lastPlace = "";

async function draw() {
  const turn = ++latest, { view, params } = address();
  main.ariaBusy = "true";
  document.documentElement.lang = isChinese() ? "zh-CN" : "en";
  const content = await (Object.hasOwn(VIEWS, view) ? VIEWS[view] : overviewView)(params).catch((error) =>
    section(t("This view cannot be shown"), h("p", {}, error.message), link("#/", t("Overview"))));
  if (turn !== latest) return;
  resized.disconnect();
  drawHeader({ view, params });
  main.replaceChildren(h("div", {}, content));
  for (const box of main.querySelectorAll(".chart")) resized.observe(box);
  drawAll((box) => box.clientWidth);
  if (frame) {
    const version = h("p", {}, t("Lake version {0}, published {1} ({2}).", frame.version, frame.published, frame.zone));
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
