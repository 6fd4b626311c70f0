// An opencode plug-in for agenthint-proxy. It names the session on each model request, marks side
// calls, and reports tools and approvals.

import { eventSender } from "./event_sender.js";

const SIDE_AGENTS = ["title", "summary", "compaction"];
const EVENTS = {
  "permission.asked": { event: "human_wait_start", kind: "approval" },
  "permission.replied": { event: "human_wait_end" },
  "question.asked": { event: "human_wait_start", kind: "input" },
  "question.replied": { event: "human_wait_end" },
  "question.rejected": { event: "human_wait_end" },
};

export const AgenthintProxy = async () => {
  const { send, declare } = eventSender() ?? {};
  if (!send) return {};
  const subAgents = new Set(); // the sessions of those now at work

  return {
    "chat.headers": (input, output) => declare(output.headers, input.sessionID, SIDE_AGENTS.includes(input.agent)),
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
