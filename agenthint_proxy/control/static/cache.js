// "Is the cache helping?" and "Why did it miss?", from the report.

import { linkTo } from "./address.js";
import { chart } from "./chart.js";
import { byId, el, note, show, toned } from "./dom.js";
import { capitalised, counted, dollars, duration, percent, rounded, sentence } from "./format.js";
import { causeName } from "./labels.js";

const CAUSES_IN_VIEW = 3;
const PLACES_IN_VIEW = 3;

const hasReplies = (report) => report.calls > report.failed;

function share(report) {
  if (!report.calls) return note("No calls in this period.");
  const cached = report.cached_share;
  const figure =
    cached == null
      ? el("b", { class: "soft" }, hasReplies(report) ? "Not reported" : "No replies")
      : [
          el("b", {}, percent(cached)),
          ` of ${rounded(report.cache_reported_tokens)} input tokens were cached`,
        ];
  const lost = report.lost_tokens > 0 && ` · ${counted(report.lost_tokens, "token")} lost to misses`;
  return [
    el("p", { class: "figure" }, figure),
    (cached != null || report.failed > 0) && chart(report.series, Date.now()),
    note(
      counted(report.calls, "call"),
      report.failed > 0 && toned("bad", ` · ${rounded(report.failed)} failed`),
      lost,
      report.lost_tokens > 0 && amounts(report).length > 0 && ` (${amounts(report).join(", ")})`,
      report.cost_usd != null && ` · ${dollars(report.cost_usd)} spent at list prices`,
    ),
    report.no_usage.map(missingUsage),
  ];
}

function missingUsage({ upstream, calls, advice }) {
  const name = upstream === "default" ? "The upstream" : upstream;
  return el(
    "p",
    { class: "notice soft" },
    `${name} gave no cached tokens for ${counted(calls, "call")}. `,
    sentence(advice),
  );
}

const amounts = ({ lost_usd: usd, lost_s: seconds }) =>
  [usd > 0 && dollars(usd), seconds >= 0.05 && duration(1000 * seconds)].filter(Boolean);

function cost(entry) {
  const [calls, lost] = [counted(entry.calls, "call"), entry.lost_tokens];
  return lost == null ? calls : [...amounts(entry), `${counted(lost, "token")} in ${calls}`].join(", ");
}

// Each place has its own remedy, and leads to the call that lost the most there.
function place({ remedy, call }) {
  const link = el("a", { href: linkTo(call.session_id, call.id) }, `See call ${call.call_index}`);
  return note(sentence(remedy), " ", call.session_id && link);
}

function row(entry, { isMinor, who, costs, places, key }) {
  const name = el("b", { class: isMinor ? "soft" : null }, capitalised(causeName(entry.cause)));
  const heading = [el("span", {}, name, who && el("small", { class: "soft" }, ` ${who}`)), el("span", {}, costs)];
  return el("li", { "data-key": key }, el("div", { class: "heading" }, heading), places.map(place));
}

function causeRow(entry) {
  const [{ agent_type: agent, model }, ...others] = entry.groups;
  const who = `${others.length ? "Most of all: " : ""}${[agent, model].filter(Boolean).join(" on ")}`;
  const places = entry.places.slice(0, PLACES_IN_VIEW);
  return row(entry, { isMinor: entry.cause === "compaction", who, costs: cost(entry), places, key: entry.cause });
}

const alsoRow = (entry) =>
  row(entry, { isMinor: true, costs: `behind another cause in ${cost(entry)}`, places: [entry] });

function causes(report) {
  const rows = [...report.causes, report.compaction].filter(Boolean).map(causeRow);
  rows.push(...report.also.map(alsoRow));
  const more = rows.splice(CAUSES_IN_VIEW);
  const allWell =
    report.cached_share == null
      ? "No prompt changed in a way that breaks a cache."
      : "No avoidable miss was seen.";
  return [
    !report.causes.length &&
      note(hasReplies(report) ? allWell : "The causes of misses appear here, each with its remedy."),
    el("ol", {}, rows),
    more.length > 0 && el("details", {}, el("summary", {}, `${more.length} more`), el("ol", {}, more)),
  ];
}

export function showReport(report) {
  show(byId("share"), share(report));
  show(byId("causes"), causes(report));
}

// When the whole proxy is out of reach, the last report stays, under the page's own warning.
export function showReportTrouble(error) {
  if (!error.status || error.status === 401) return;
  show(
    byId("share"),
    el("p", { class: "notice warning" }, `The call log cannot be read just now (${error.message}).`),
  );
  show(byId("causes"));
}
