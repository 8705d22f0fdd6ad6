// The page's words. `t` takes English, with {0} for what is filled in, and gives it in the reader's language.

const isChinese = () => (address().params.lang ?? navigator.language).startsWith("zh");
const fillIn = (text, values) => text.replace(/\{(\d)\}/g, (_, at) => values[at] ?? "");
const t = (english, ...values) => fillIn(isChinese() ? CHINESE[english] ?? english : english, values);
const inLanguage = (pair) => pair?.[Number(isChinese())];
const spaced = (name) => name.replaceAll("_", " ");
const lookUp = (names) => (name) => (Object.hasOwn(names, name) ? inLanguage(names[name]) : spaced(name));

const layerName = lookUp({
  servicedata: ["Meter", "计量点"], objectdata: ["Object", "对象"], energydata: ["Node", "节点"], tenantdata: ["Tenant's item", "租户费用项"],
  tenant: ["Tenant", "租户"], building: ["Building", "建筑"], meters: ["Sum of meters", "表计合计"], buildings: ["Sum of buildings", "建筑合计"],
});

const roleName = lookUp({
  sum: ["The sum of its children", "各子节点之和"], share: ["a share of it", "按比例分摊"], formula: ["The sum of its members", "各成员之和"],
  remainder: ["What is left after its parts", "扣除各分项后的余量"],
});

/** Of events, anomalies, repairs and charges. */
const kindName = lookUp({
  gap: ["Gap", "数据中断"], glitch: ["Glitch", "异常读数"], rollover: ["Rollover", "表码翻转"], reset: ["Reset", "表码清零"], swap: ["Swap", "换表"],
  unsure: ["Unsure readings", "读数存疑"], backflow: ["Backflow", "表码倒走"], close_call: ["Close call", "两种解释待确认"],
  jump: ["Jump", "表码跳变"], topup: ["Top-up", "充值"], withheld: ["Withheld", "暂扣"], clock: ["Wrong clock", "时钟错误"], unit: ["Change of unit", "单位变化"],
  type: ["Wrong type", "类型不符"], overlap: ["Overlap", "时段重叠"], estimate: ["Estimate", "估算"], conflict: ["Conflict", "读数冲突"],
  zero: ["Gone to zero", "用量归零"], stuck: ["Stuck value", "数值停滞"], "level shift": ["Level shift", "用量突变"],
  "night base load": ["Night base load", "夜间基荷升高"], "unusual day": ["Unusual day", "单日异常"],
  reading: ["Reading", "读数"], usage: ["Usage", "用量"], set_aside: ["Set aside", "弃用"], confirm: ["Confirmed", "确认"], top_up: ["Top-up", "充值"],
  rename: ["Merged", "合并"], revoke: ["Taken back", "撤销"],
  energy: ["energy", "电量费"], tier: ["tier", "阶梯"], demand: ["demand", "需量"], capacity: ["capacity", "容量"], fixed: ["fixed", "固定费"],
  surcharge: ["surcharge", "附加费"], percent: ["percent", "按比例"], minimum: ["minimum", "最低消费"], export: ["export", "上网"],
  power_factor: ["power factor", "力调电费"], carry_forward: ["carried forward", "结转"],
  one_off: ["one-off", "一次性费用"], prepaid: ["paid in advance", "预付费抵扣"], unpriced: ["no price", "未定价"],
});

const columnName = lookUp({
  building: ["building", "建筑"], meter: ["meter", "表计"], funcid: ["funcid", "功能号"], name: ["file", "文件"], delivery_id: ["delivery", "批次"],
  local_time: ["at", "时间"], rows_declared: ["rows declared", "声明行数"], rows_read: ["rows read", "读到行数"], bad_rows: ["bad rows", "错误行数"],
  first_fault: ["first fault:", "首个错误"], sign: ["in", "所属"], part: ["for", "对象"], model_sign: ["tree", "能耗树"], parent: ["node", "节点"],
  main_meter: ["its meter", "总表"], sub_meters: ["its children", "分表合计"], readings_lost: ["readings lost", "丢失读数"], areas: ["areas", "区域"],
  old_final: ["old meter's last reading", "旧表止码"], new_initial: ["new meter's first reading", "新表起码"], source: ["source", "数据源"],
  every_seconds: ["seconds between deliveries", "应到间隔（秒）"], last_delivery: ["last delivery", "最近一次"], usage: ["usage", "用量"],
  first_day: ["from", "起"], last_day: ["to", "止"], billed_quantity: ["billed", "账单用量"], metered_quantity: ["metered", "计量用量"],
  quantity_difference: ["difference in usage", "用量差"], billed_amount: ["billed amount", "账单金额"], tariff_amount: ["amount by the tariff", "按费率金额"],
  amount_difference: ["difference in amount", "金额差"], tolerance: ["tolerance", "容差"], coverage: ["share covered", "覆盖率"],
  count_file: ["count file", "校验文件"], review_id: ["review", "审核号"], period: ["period", "周期"], tariff: ["tariff", "费率"], quantity: ["quantity", "数量"],
});

const countedName = lookUp({ period: ["period", "期"], day: ["day", "天"], days: ["days", "天"] });

function statusName(status) {
  return status.includes("aside") ? t("set aside") : status.includes("estimated") ? t("estimated by the supplier") : t("used");
}

const typeName = lookUp({
  Acc: ["A rising register", "累计表码"], Net: ["A register that also runs backward", "可倒走的净表码"], Resetting: ["A counter that starts again from zero", "定期清零的计数"],
  Prepaid: ["A falling balance", "预付费余额"], Interval: ["Usage or mean power in each interval", "区间用量或平均功率"], Inst: ["A level, such as a temperature", "瞬时量，如温度"],
  InAc: ["Power at each instant", "瞬时功率"], AcIn: ["A register, shown as its rate", "按速率显示的累计量"], Boolv: ["On or off", "开关量"], Enumv: ["A state", "状态量"], Step: ["A setting", "档位"], text: ["Text", "文本"],
});

const chargeName = (name) => ({ unpriced: t("no price"), "no readings": t("no readings"), "paid in advance": kindName("prepaid") })[name] ?? name;

/** Why a total changed. The lake names deliveries and repairs by their ids, which say nothing here. */
function causeName(cause) {
  const kinds = [[/withdrawal/, t("A file was discarded")], [/revocation/, t("A repair was taken back")], [/^repair/, t("A repair")], [/^rename/, t("Two meters were merged")],
    [/deliver/, t("New readings")], [/registry/, t("An edit of the registry")], [/new rules/, t("An upgrade of meterlake")], [/./, t("A recomputation")]];
  return [...new Set(cause.split("; ").filter(Boolean).map((one) => kinds.find(([pattern]) => pattern.test(one))[1]))].join(t(", "));
}

/** A stored value without what only a machine needs: seconds, an offset, and the noise at the end of a number. */
function tidied(value) {
  const text = String(value);
  if (/^-?\d+\.(0|\d{9,})$/.test(text)) return String(Number(Number(text).toPrecision(12)));
  return text.replace(/^(\d{4}-\d\d-\d\d)[ T](\d\d:\d\d):[\d.]+(Z|[+-][\d:]+)?$/, "$1 $2");
}

// SENTENCES is core/wording.toml. A value may be a phrase itself, and `names` has the names of points.
const isSaid = (code) => Object.hasOwn(SENTENCES, code);
const say = (code, facts = [], names) => (isSaid(code) ? fillIn(inLanguage(SENTENCES[code]), (facts ?? []).map((fact) => said(fact, names))) : spaced(code));
const said = (phrase, names) => (phrase?.code ? say(phrase.code, phrase.facts, names) : names?.get(phrase) ?? tidied(phrase ?? ""));
const capitalised = (text) => text.replace(/^[a-z]/, (letter) => letter.toUpperCase());
const eventInWords = (event) => (event.code ? say(event.code, event.facts) : event.detail);

/** A message that exists only in English. A reader of Chinese gets it folded away. */
function original(text) {
  const message = h("p", { lang: "en", class: "soft lines" }, text);
  return text && (isChinese() ? h("details", {}, h("summary", {}, t("The full message")), message) : message);
}
