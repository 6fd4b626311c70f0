// What stands in for a session when there is none to show.

import { el, note } from "./dom.js";
import { counted, counts, sum } from "./format.js";

const title = (text) => el("h2", {}, text);

export function missingSession(id, error, { store }) {
  const unknown =
    store.replica && !store.ok
      ? "This replica does not have this session, and cannot ask Valkey for it just now."
      : "No session in memory has this id. It may have been forgotten, or the link may be for another proxy.";
  return [
    title(id),
    note(error.status === 404 ? unknown : `This session cannot be read (${error.message}).`),
  ];
}

function withoutSessions(status, calls) {
  const reasons = status.skipped > 0 && ` Left without a hint: ${counts(status.skips)}.`;
  return [
    title("No sessions yet"),
    el("p", {}, `${counted(calls, "call")} went through, and none started a session.`, reasons),
  ];
}

export function welcome(status) {
  const calls = Math.max(
    status.skipped,
    sum(status.upstreams, (upstream) => upstream.calls),
  );
  if (calls) return withoutSessions(status, calls);
  return [
    title("No calls yet"),
    el("p", {}, "Point an agent at this proxy, and its sessions appear here."),
    el("pre", {}, `export OPENAI_BASE_URL=${location.origin}${status.upstreams[0]?.path ?? "/v1"}`),
    el(
      "p",
      {},
      "For an agent with its own configuration, such as Codex or Claude Code, this prints what to add:",
    ),
    el("pre", {}, `agenthint-proxy setup AGENT --url ${location.origin}`),
  ];
}
