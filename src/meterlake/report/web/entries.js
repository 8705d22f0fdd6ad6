// The list of what needs attention.

const withoutRemedy = (detail) => detail?.split(". Remedy: ")[0];

/** An offending row of a check, with its columns named in words. */
function exampleInWords({ _code, _facts, detail, reason, remedy, building, meter, funcid, day, ...facts }) {
  const point = building && meter && funcid && link(pageOf({ layer: "servicedata", building, sign: meter, part: funcid }), `${building}/${meter}/${funcid}`);
  const listed = Object.entries(point ? facts : { building, meter, funcid, ...facts })
    .filter(([name, value]) => value != null && !name.startsWith("_") && !["delivery_id", "first_fault"].includes(name));
  const parts = [day, point, ...listed.map(([name, value]) => `${columnName(name)} ${typeof value === "number" ? number(value) : tidied(value)}`)];
  return h("p", { class: "soft" }, between(" · ", [...parts, _code ? say(_code, _facts) : detail]));
}

const entryFacts = (entry) => [entry.hours && duration(entry.hours), entry.members && number(entry.members.count), entry.tariff];
const checkTitle = (name) => (isSaid(`check_${name}`) ? say(`check_${name}`) : t("The check “{0}” fails", spaced(name)));

function entryTitle(entry) {
  if (entry.check) return checkTitle(entry.check);
  const title = say(`entry_${entry.kind}`, entryFacts(entry));
  return entry.kind === "level shift" ? title + t(", ") + (entry.at_stake > 0 ? t("more than usual") : t("less than usual")) : title;
}

function entryRemedy(entry) {
  const code = `do_${entry.check ?? entry.kind}`, own = entry.examples?.[0]?.remedy ?? entry.detail?.split(". Remedy: ")[1];
  return isSaid(code) ? say(code, entryFacts(entry)) : own?.replace(/^./, (letter) => letter.toUpperCase()) ?? t("Put the cause right, then check again.");
}

function entryDays(entry) {
  if (entry.periods) return entry.periods.join(", ");
  return entry.first_day ? span(entry.first_day, entry.last_day) : entry.days?.length ? dayRanges(entry.days) : null;
}

/** The page of an entry's subject, at the week in which it began. */
function entryPage(entry) {
  return to("subject", { ...keyOf(entry), week: entry.first_day && monday([entry.first_day, isLive ? "" : frame.first].sort()[1]) });
}

/** Why a file was refused. A count that is off is the usual cause. */
function refusal(file) {
  const isMiscounted = file.rows_declared != null && file.rows_read > 0 && file.rows_declared !== file.rows_read;
  return isMiscounted ? note(t("It declares {0} rows, and has {1}.", number(file.rows_declared), number(file.rows_read))) : original(file.reason);
}

function entryDetails(entry) {
  if (entry.kind === "refused") return refusal(entry);
  if (entry.code) return note(capitalised(say(entry.code, entry.facts)));
  if (entry.example) return entry.check !== "close_calls" && exampleInWords({ ...entry.example, building: null, meter: null, funcid: null });
  if (!entry.examples) return null;
  if (!entry.examples.length) return entry.detail ? original(withoutRemedy(entry.detail)) : note(t("{0} more will be listed as those above are settled.", number(entry.count)));
  return [entry.examples.map(exampleInWords), entry.count > entry.examples.length && note(t("{0} findings in all.", number(entry.count)))];
}

const storyText = (story) => t("{0}, which books {1}", capitalised(story.code ? say(story.code, story.facts) : story.story), number(story.amount, 3));

function stakeOf(entry) {
  if (entry.blocking || entry.kind === "refused") return h("span", { class: "up" }, entry.blocking ? t("Blocks") : t("Not loaded"));
  return entry.at_stake != null && amount(Math.abs(entry.at_stake), entry.unit);
}

function entryHeading(entry) {
  const subject = entry.kind === "refused" ? entry.name : entry.layer && link(entryPage(entry), fullName(entry)), days = entryDays(entry);
  return between(" · ", [h("b", {}, entryTitle(entry)), subject, days && h("span", { class: "together" }, days)]);
}

function membersOf({ members, kind }) {
  const title = kind === "refused" ? t("{0} meters lack its readings", number(members.count)) : t("The {0} meters", number(members.count));
  const columns = [[t("Name"), (one) => link(entryPage(one), fullName(one))], [t("Kind"), entryTitle], [t("At stake"), stakeOf, "number"]];
  return h("details", {}, h("summary", {}, title), table({ ...members, isCapped: true }, columns, 10));
}

function attentionList(list, shown) {
  const stories = (entry) => entry.choices?.filter((choice) => choice.choice === "story").map((story) => note(storyText(story)));
  const command = (entry) => entry.command && h("details", { class: "screen-only" }, h("summary", {}, t("On the command line")), h("code", {}, entry.command));
  const item = (entry, classOf) => h("li", { class: classOf },
    h("div", { class: "stake" }, stakeOf(entry)),
    h("div", {}, entryHeading(entry), entryDetails(entry), stories(entry), h("p", {}, entryRemedy(entry)), entry.members && membersOf(entry),
      session?.may_act ? settling(entry) : !HAS_TOKENS && command(entry)));
  return excerpt(list, shown, (classOf) => h("ol", { class: "attention" }, list.items.map((entry, at) => item(entry, classOf(at)))));
}
