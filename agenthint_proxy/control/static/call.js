// One call in full, in a panel that stays in view whatever the table does.

import { byId, el, facts, note, show, toned } from "./dom.js";
import { capitalised, counted, duration, moment, number, sentence, spaced } from "./format.js";
import { cachedShare, callName, causeName, priority, result } from "./labels.js";
import { RULES, TERMS } from "./words.js";

let opened = null;
export const openedKey = () => opened;

const maybe = (value, format) => (value == null ? null : format(value));
const code = (text) => el("code", {}, text);
const explained = (value, meaning) => [value, el("div", { class: "soft" }, meaning)];

// What was measured, beside what the hint predicted.
function measured(actual, predicted, format) {
  if (predicted == null) return maybe(actual, format);
  return [maybe(actual, format) ?? "–", toned("soft", ` · predicted ${format(predicted)}`)];
}

function cost({ lost_tokens: lost }) {
  return lost == null ? "the provider does not report the cost" : `${counted(lost, "cached token")} lost`;
}

function explanation(cache, remedy) {
  if (!remedy) return null; // only a miss has one
  const headline = el("p", {}, el("b", {}, capitalised(causeName(cache.cause))), `: ${cost(cache)}`);
  const further = [...new Set(cache.also.map((each) => causeName(each.cause)))];
  const also = further.length > 0 && note(`Once that is mended: ${further.join(", ")}.`);
  return el("div", { id: "explanation" }, headline, el("p", { class: "notice" }, sentence(remedy)), also);
}

function exchange(call, session) {
  const [tokens, predicted] = [call.tokens ?? {}, call.hint?.prediction ?? {}];
  const next =
    call.kind !== "side" &&
    call.outcome === "complete" &&
    session.calls.find((each) => each.kind === "main" && each.call_index === call.call_index + 1);
  return facts([
    ["Started", moment(call.started_ms, session.now_ms)],
    ["Upstream", call.upstream],
    ["Model", call.model],
    ...Object.entries(call.labels).map(([name, value]) => [`Label ${name}`, value]),
    ["Reply", result(call)],
    ["HTTP status", call.status],
    ["Request id", maybe(call.request_id, code)],
    ["Trace id", maybe(call.trace_id, code)],
    ["Input tokens", maybe(tokens.input, number)],
    ["Cached", cachedShare(call)],
    ["Output tokens", measured(tokens.output, predicted.output_tokens, number)],
    ["Held", call.held_ms ? duration(call.held_ms) : null],
    ["First token", maybe(call.first_token_ms, duration)],
    ["Latency", measured(call.latency_ms, predicted.latency_ms, duration)],
    ["Gap before it", maybe(call.gap_before_ms, duration)],
    ["Gap after it", measured(next ? next.gap_before_ms : null, predicted.interval_ms, duration)],
  ]);
}

function hint(call) {
  const lifetime = [call.hint?.cache_control].flat()[0]?.ttl_s;
  return [
    facts([
      ["Placed by", explained(spaced(call.evidence), RULES[call.evidence])],
      ["Epoch", explained(call.epoch, TERMS.Epoch)],
      ["Priority", priority(call)],
      ["Keep cached", maybe(lifetime, (seconds) => duration(1000 * seconds))],
    ]),
    call.hint ? el("pre", {}, JSON.stringify(call.hint, null, 2)) : note("No hint was sent."),
  ];
}

export function showCall(call, session) {
  opened = call.id;
  show(byId("call-title"), `Call ${callName(call)}`);
  show(
    byId("call-facts"),
    explanation(call.cache, session.remedies[call.id]),
    exchange(call, session),
    el("h3", {}, "The hint"),
    hint(call),
  );
  byId("call").hidden = false;
}

export function closeCall() {
  opened = null;
  byId("call").hidden = true;
}
