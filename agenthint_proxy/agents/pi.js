// A Pi extension for agenthint-proxy. It names the session on each model request, and reports
// tools, prompts and compaction.

import { eventSender } from "./event_sender.js";

const START_PATIENCE_MS = 2000; // Pi is busy starting then, and under `run` so is the proxy
// After a reload, a fork or a switch to another session, this one's history is still of use.
const FINAL_REASONS = ["quit", "new"];

export default function agenthintProxy(pi) {
  const sender = eventSender();
  if (!sender) return;
  let summarising = false;
  const idOf = (ctx) => ctx.sessionManager.getSessionId();
  const send = (ctx, event, members, patience) => sender.send(idOf(ctx), { event, ...members }, patience);

  pi.on("before_provider_headers", (event, ctx) => sender.declare(event.headers, idOf(ctx), summarising));
  pi.on("session_start", (_, ctx) => send(ctx, "session_start", {}, START_PATIENCE_MS));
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
    await sender.delivered();
  });
}

// On the Responses API, Pi joins the call's id and the item's with a bar.
const callId = (tool) => tool.toolCallId.split("|")[0];
