// "Is it working?": the upstreams, by their real calls, and the proxy's own parts.

import { byId, dot, el, facts, show, toned } from "./dom.js";
import { fleetUpstreams, isIll } from "./fleet.js";
import { ago, counted, counts, number } from "./format.js";
import { CONDITIONS } from "./words.js";

const isCalled = (upstream) => upstream.calls + upstream.in_flight > 0;

function recentCalls({ calls, answered, hanging }) {
  const waiting = hanging ? `, and ${number(hanging)} still hanging` : "";
  return `${number(answered)} answered of the last ${counted(calls, "call")}${waiting}`;
}

function upstreamRow(upstream, status) {
  const [tone, name] = isCalled(upstream) ? CONDITIONS[upstream.condition] : ["soft", "not called yet"];
  const { calls, failed, failed_in_a_row: run, last_failure: last } = upstream;
  const tally = calls > 0 && ` · ${counted(calls, "call")}${failed ? `, ${number(failed)} failed` : ""}`;
  const withoutHints = !upstream.enabled && status.enabled && " · hints off";
  const label = upstream.name === "default" && status.upstreams.length === 1 ? "Upstream" : upstream.name;
  const lead = run > 1 ? `${number(run)} in a row, the last` : "Last failure";
  return el(
    "li",
    { "data-key": upstream.name },
    el("div", {}, dot(tone), el("b", {}, label), " ", toned(tone, name), toned("soft", tally)),
    el("div", { class: "soft" }, el("span", { class: "id" }, upstream.url), withoutHints),
    isIll(upstream) && el("div", { class: tone }, recentCalls(upstream.recent)),
    upstream.illAt?.length > 0 && el("div", { class: tone }, `At the replica ${upstream.illAt.join(", ")}`),
    last &&
      el("div", { class: isIll(upstream) ? tone : "soft" }, `${lead} ${ago(status.now_ms - last.at_ms)}: ${last.cause}`),
  );
}

// What is wrong now. Each of these clears when its cause does.
function problems({ config_error: configuration, store, call_log: log, reporting, releases, upstreams }) {
  return [
    configuration && `A reload was refused, and the earlier configuration runs on: ${configuration}`,
    store.error && `The store has a problem: ${store.error}`,
    log.error && !store.error && `Calls are not being logged: ${log.error}`,
    ...Object.entries(releases).map(
      ([name, each]) =>
        each.failing && `Ended sessions are not being released at ${name}: ${each.last_error}`,
    ),
    reporting.failing && `Reports are not being delivered: ${reporting.last_error}`,
    ...upstreams.map(
      ({ strict_priority: strict }) => strict.startsWith("refused") && `Strict priority is ${strict}`,
    ),
  ].filter(Boolean);
}

function verdict(status) {
  const upstreams = status.upstreams.filter(isCalled);
  const within = (...conditions) => upstreams.filter((each) => conditions.includes(each.condition));
  const down = within("failing", "refusing");
  const isAllDown = down.length === upstreams.length && !down.some((each) => each.isWellSomewhere);
  if (down.length && isAllDown) return ["bad", "No, calls are failing"];
  if (down.length) return ["bad", "Some calls are failing"];
  if (within("degraded").length) return ["warning", "Not every call is answered"];
  if (problems(status).length) return ["warning", "It needs attention"];
  if (!upstreams.length) return ["soft", "Waiting for a call"];
  if (!within("answering").length) return ["soft", "Waiting for an answer"];
  // A replica that has had no call has sent no hint, whatever the others have.
  const hasNoHints = status.enabled && !status.injected && status.skipped > 0;
  return hasNoHints ? ["warning", "Yes, but with no hints"] : ["good", "Yes"];
}

function hints(status) {
  if (!status.enabled) return "off";
  const unanswered =
    status.unanswered > 0 && toned("soft", `, ${number(status.unanswered)} on calls that got no answer`);
  return [`${number(status.injected)} sent`, unanswered];
}

// An upstream's failures are told beside it, so this is what else the proxy has turned away.
function lastRefusal({ last_relay_error: error, last_relay_error_ms: at, now_ms: now, upstreams }) {
  if (!error || upstreams.some(({ last_failure: last }) => last && error.includes(last.cause))) return null;
  return [error, toned("soft", ` · ${ago(now - at)}`)];
}

function parts(status) {
  const { sent, queued, failed, dropped, enabled } = status.reporting;
  const ended = status.states.finalize;
  const { replica, other_replicas: others, ok } = status.store;
  return facts([
    [
      "Sessions",
      status.session_count > 0 && `${number(status.session_count - ended)} open, ${number(ended)} ended`,
    ],
    ["Replicas", replica && (ok ? `${others.length + 1}, all counted above` : "only this one is counted")],
    ["This replica", replica && [replica, toned("soft", ", whose own figures follow")]],
    ["Hints", hints(status)],
    ["No hint", counts(status.skips)],
    ["Reports", enabled && (counts({ sent, queued, failed, dropped }) || "none yet")],
    ["Store", status.store.ok ? "healthy" : "memory only"],
    ["Last refusal", lastRefusal(status)],
    [
      "Faults",
      status.last_fault && toned("warning", `${counts(status.faults)}; the last was ${status.last_fault}`),
    ],
  ]);
}

export function showHealth(own) {
  const status = { ...own, upstreams: fleetUpstreams(own) };
  const [tone, text] = verdict(status);
  const added = status.upstreams.flatMap(({ dialect, router }) => [
    `${dialect} dialect`,
    router && `${router} headers`,
  ]);
  show(byId("about"), [status.version, ...new Set(added)].filter(Boolean).join(" · "));
  show(byId("verdict"), el("b", { class: tone }, text));
  show(
    byId("health"),
    problems(status).map((problem) => el("p", { class: "notice warning" }, problem)),
    el(
      "ul",
      { id: "upstreams" },
      status.upstreams.map((upstream) => upstreamRow(upstream, status)),
    ),
    parts(status),
  );
}
