// A Pi extension for agenthint-proxy. It names the session on each model request, and reports
// tools, prompts and compaction. The proxy is at AGENTHINT_URL. If it is down, nothing happens.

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
const START_PATIENCE_MS = 2000; // Pi is busy starting then, and under `run` so is the proxy
const MAX_PENDING = 64;
// After a reload, a fork or a switch to another session, this one's history is still of use.
const FINAL_REASONS = ["quit", "new"];

export default function agenthintProxy(pi) {
  if (!IS_FIRST) return;
  let queue = Promise.resolve();
  let pending = 0;
  let summarising = false;

  // Events leave in order, and Pi does not wait for them.
  function send(ctx, event, members) {
    if (pending >= MAX_PENDING) return;
    pending += 1;
    const request = {
      method: "POST",
      headers: HEADERS,
      body: JSON.stringify({ event, session_id: ctx.sessionManager.getSessionId(), ...members }),
    };
    const patience = event === "session_start" ? START_PATIENCE_MS : PATIENCE_MS;
    queue = queue
      .then(() => fetch(`${PROXY}/agenthint/events`, { ...request, signal: AbortSignal.timeout(patience) }))
      .then((reply) => reply.arrayBuffer())
      .catch(() => {})
      .then(() => (pending -= 1));
  }

  const delivered = () => Promise.race([queue, new Promise((resolve) => setTimeout(resolve, PATIENCE_MS).unref())]);

  pi.on("before_provider_headers", async (event, ctx) => {
    event.headers["X-Agent-Session"] = ctx.sessionManager.getSessionId();
    if (summarising) event.headers["X-Agent-Call-Kind"] = "side";
    await delivered(); // so that the hint reflects them
  });

  pi.on("session_start", (_, ctx) => send(ctx, "session_start"));
  pi.on("before_agent_start", (_, ctx) => {
    summarising = false;
    send(ctx, "turn_start");
  });
  pi.on("agent_settled", (_, ctx) => send(ctx, "turn_end"));
  pi.on("tool_execution_start", (tool, ctx) => {
    if (!tool.parentToolCallId) send(ctx, "tool_start", { name: tool.toolName, call_id: callId(tool) });
  });
  pi.on("tool_execution_end", (tool, ctx) => {
    if (!tool.parentToolCallId) send(ctx, "tool_end", { call_id: callId(tool), duration_ms: tool.durationMs });
  });
  pi.on("ui_prompt_start", (prompt, ctx) =>
    send(ctx, "human_wait_start", { kind: prompt.kind === "confirm" ? "approval" : "input" }),
  );
  pi.on("ui_prompt_end", (_, ctx) => send(ctx, "human_wait_end"));

  for (const [hook, event] of [
    ["session_before_compact", "compaction_start"],
    ["session_compact", "compaction_end"],
    ["session_compact_failed", "compaction_failed"],
  ]) {
    pi.on(hook, (_, ctx) => {
      summarising = event === "compaction_start";
      send(ctx, event);
    });
  }

  pi.on("session_shutdown", async (shutdown, ctx) => {
    if (FINAL_REASONS.includes(shutdown.reason)) send(ctx, "session_end");
    await delivered();
  });
}

// On the Responses API, Pi joins the call's id and the item's with a bar.
const callId = (tool) => tool.toolCallId.split("|")[0];
