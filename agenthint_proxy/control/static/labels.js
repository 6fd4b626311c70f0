// How a session or a call is named, wherever it appears.

import { toned } from "./dom.js";
import { percent, spaced } from "./format.js";
import { CAUSES, OUTCOMES, STATES } from "./words.js";

export const hasFailed = (outcome) => outcome === "failed" || outcome === "incomplete";
export const causeName = (cause) => CAUSES[cause] ?? spaced(cause);
export const callName = (call) =>
  call.kind === "main" ? `${call.call_index}` : `${call.call_index} ${call.kind}`;
export const relation = (session) => (session.relation === "fork" ? "fork of" : "started by");

export function state(session) {
  if (session.is_held) return toned("held", "held");
  // The timers take a silent session for one that waits, though its agent may have given up.
  if (hasFailed(session.last_outcome) && session.state !== "tool")
    return toned("bad", session.state === "finalize" ? "ended, call failed" : "call failed");
  const [tone, name] = STATES[session.state];
  if (session.state === "pause") return toned(tone, `awaits ${session.reason.replace("human_", "")}`);
  const tools = session.state === "tool" && session.tools.map((tool) => tool.name).join(", ");
  return toned(tone, tools ? `${name}: ${tools}` : name);
}

// A failure is told without the upstream's address, which would fill the column.
export function result(call) {
  if (call.is_held) return toned("held", "held");
  if (call.outcome === "complete") return call.tools.join(", ") || "text";
  const name = OUTCOMES[call.outcome] ?? call.outcome;
  const failure = call.failure?.replace(/^upstream \S+: |^the upstream answered /, "");
  if (hasFailed(call.outcome)) return toned("bad", failure ?? name);
  return toned(call.outcome === "open" ? "model" : "soft", name);
}

export function cachedShare(call) {
  if (call.tokens?.cached_share != null) return percent(call.tokens.cached_share);
  return toned("soft", call.outcome === "complete" ? "not reported" : "–");
}

export function priority(call) {
  const given = call.hint?.priority ?? call.hint?.priority_control?.priority;
  return given ? `${given.level} ${spaced(given.reason)}` : null;
}
