// Sends a plug-in's events to the proxy at AGENTHINT_URL. If that is down, nothing happens.

const ADDRESS = process.env.AGENTHINT_URL?.trim() || "127.0.0.1:8787";
const PROXY = ADDRESS.includes("://") ? ADDRESS : `http://${ADDRESS}`; // as the commands and curl read it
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

export function eventSender() {
  if (!IS_FIRST) return null;
  let queue = Promise.resolve();
  let pending = 0;

  // Events leave in order, and the agent does not wait for them.
  function send(session_id, members, patience = PATIENCE_MS) {
    if (!session_id || pending >= MAX_PENDING) return;
    pending += 1;
    const request = { method: "POST", headers: HEADERS, body: JSON.stringify({ session_id, ...members }) };
    queue = queue
      .then(() => fetch(`${PROXY}/agenthint/events`, { ...request, signal: AbortSignal.timeout(patience) }))
      .then((reply) => reply.arrayBuffer())
      .catch(() => {})
      .then(() => (pending -= 1));
  }

  const delivered = () => Promise.race([queue, new Promise((resolve) => setTimeout(resolve, PATIENCE_MS).unref())]);

  // For a model request, whose hint should reflect the events before it.
  async function declare(headers, sessionId, isSideCall) {
    headers["X-Agent-Session"] = sessionId;
    if (isSideCall) headers["X-Agent-Call-Kind"] = "side";
    await delivered();
  }

  return { send, delivered, declare };
}
