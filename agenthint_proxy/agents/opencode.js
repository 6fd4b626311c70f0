// An opencode plug-in for agenthint-proxy. It names the session on each model request, marks side
// calls, and reports tools and approvals. The proxy is at AGENTHINT_URL. If it is down, nothing happens.

const PROXY = process.env.AGENTHINT_URL || "http://127.0.0.1:8787";
const TOKEN = process.env.AGENTHINT_EVENTS_TOKEN?.trim() || process.env.AGENTHINT_CONTROL_TOKEN?.trim();
const TENANT = process.env.AGENTHINT_TENANT?.trim();
// A header's value is given as bytes, so that it arrives as UTF-8, as it does from the other hooks.
const bytes = (text) => Buffer.from(text).toString("latin1");
const HEADERS = {
  "content-type": "application/json",
  ...(TOKEN && { authorization: bytes(`Bearer ${TOKEN}`) }),
  ...(TENANT && { "x-agent-tenant": bytes(TENANT) }),
};
// `run` loads this file, and the user may have installed a copy. Only the first of them reports.
const IS_FIRST = (globalThis[Symbol.for("agenthint-proxy.plugin")] ??= import.meta.url) === import.meta.url;
const PATIENCE_MS = 200;
const MAX_PENDING = 64;
const SIDE_AGENTS = ["title", "summary", "compaction"];
const EVENTS = {
  "permission.asked": { event: "human_wait_start", kind: "approval" },
  "permission.replied": { event: "human_wait_end" },
  "question.asked": { event: "human_wait_start", kind: "input" },
  "question.replied": { event: "human_wait_end" },
  "question.rejected": { event: "human_wait_end" },
};

export const AgenthintProxy = async () => {
  if (!IS_FIRST) return {};
  let queue = Promise.resolve();
  let pending = 0;
  const subAgents = new Set(); // the sessions of those now at work

  // Events leave in order, and opencode does not wait for them.
  function send(session_id, members) {
    if (!session_id || pending >= MAX_PENDING) return;
    pending += 1;
    const request = {
      method: "POST",
      headers: HEADERS,
      body: JSON.stringify({ session_id, ...members }),
    };
    queue = queue
      .then(() => fetch(`${PROXY}/agenthint/events`, { ...request, signal: AbortSignal.timeout(PATIENCE_MS) }))
      .then((reply) => reply.arrayBuffer())
      .catch(() => {})
      .then(() => (pending -= 1));
  }

  return {
    "chat.headers": async (input, output) => {
      output.headers["X-Agent-Session"] = input.sessionID;
      if (SIDE_AGENTS.includes(input.agent)) output.headers["X-Agent-Call-Kind"] = "side";
      // The hint should reflect the events before it.
      await Promise.race([queue, new Promise((resolve) => setTimeout(resolve, PATIENCE_MS).unref())]);
    },
    "tool.execute.before": async (tool) =>
      send(tool.sessionID, { event: "tool_start", name: tool.tool, call_id: tool.callID }),
    "tool.execute.after": async (tool) => send(tool.sessionID, { event: "tool_end", call_id: tool.callID }),
    event: async ({ event }) => {
      const { sessionID, info } = event.properties ?? {};
      if (event.type === "session.created" && info.parentID) subAgents.add(info.id);
      else if (event.type === "session.deleted") send(info.id, { event: "session_end" });
      else if (event.type === "session.idle")
        send(sessionID, { event: subAgents.delete(sessionID) ? "session_end" : "turn_end" });
      else if (event.type in EVENTS) send(sessionID, EVENTS[event.type]);
    },
  };
};
