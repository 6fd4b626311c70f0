// The API's names, in plain words. A name that is missing here is shown as it is.

export const CAUSES = {
  first_call: "first call",
  none: "none",
  upstream_changed: "upstream changed",
  model_changed: "model changed",
  compaction: "compaction",
  prefix_not_shared: "opening not shared",
  tools_reordered: "tools reordered",
  tools_changed: "tools changed",
  system_changed: "system prompt changed",
  parameter_changed: "parameter changed",
  history_edited: "history edited",
  no_cache_marker: "no cache marker",
  marker_misplaced: "marker misplaced",
  expired: "cache expired",
  evicted: "evicted",
  provider_missed: "provider missed",
};

export const OUTCOMES = {
  open: "in progress",
  unread: "delivered, not read",
  incomplete: "cut short",
  abandoned: "client left",
};

export const RULES = {
  declared: "The request named its session, in X-Agent-Session or in its path.",
  agent_header: "The agent's own header named the session.",
  conversation: "The request named a conversation that the provider holds.",
  previous_response_id: "The request named a response that this session was given.",
  new_history: "No known session has this history, so it starts a new one.",
  same_request: "It repeats a request that failed.",
  reply_returned: "It holds the session's last request, the model's reply to that, and something new.",
  shared_history: "The agent edited its history or left out its last call, and kept this session's replies.",
  request_returned: "It holds the session's last request, without the reply that it got.",
  summary_returned: "It holds the summary that the model wrote of this session.",
  handoff: "The session asked to be handed over, and another agent goes on with its history or question.",
  reply_edited: "It holds the session's latest reply, trimmed or retold as text.",
  forked_history: "It goes on from an earlier point of another session.",
  extended_prompt: "Its prompt, sent as text or token ids, goes on from an earlier one.",
  declared_side: "A header, a hook or the API itself says that it is a side call.",
  side_thread: "It answers the tool calls of a side call, or passes its summary on.",
  cache_warming: "It asks for almost no output, so it only keeps the cache warm.",
  quotes_session: "It retells this session under other instructions.",
  other_instructions:
    "It has this session's history or id, under another system prompt or without its tools.",
  side_wording: "It is worded as an order for a title or a summary.",
  // Only in calls that an earlier release logged.
  ids_rewritten: "It holds the session's last request and the reply, whose tool calls have other ids.",
  history_as_text: "The history is written into one message, which holds the session's latest reply.",
  reply_replaced: "It holds the session's last request, then a reply that the proxy did not see.",
  compaction_event: "It came while the agent said that it was compacting.",
  repeats_question: "A helper was given the question on which this session was at work.",
  detour_ended: "It goes on from before the session's last call, which was a detour.",
  detour: "The next request showed release 0.2 that this one was a side call.",
};

export const TERMS = {
  Call: "Its number in the session. A side call, such as a title or a summary, is not counted.",
  Cached: "The share of the input tokens that the provider says it read from its cache.",
  Cause: "What changed since the session's last call, and how many cached tokens that cost.",
  Priority: "The hint's priority: from 1 for work in the background to 4 when a person has just answered.",
  Epoch:
    "How often the history has been rewritten, as by a compaction. A gateway may then drop the old cache.",
  "Placed by": "The evidence that tied the call to this session. Open a call to read what it means.",
};

// Each state's tone, and its name when there is no more to say.
export const STATES = {
  running: ["model", "running"],
  tool: ["tools", "tool"],
  pause: ["person", "paused"],
  suspend: ["soft", "suspended"],
  finalize: ["soft", "ended"],
};

// An upstream's, with the tone of each. The worst comes first.
export const CONDITIONS = {
  failing: ["bad", "failing"],
  refusing: ["bad", "refusing calls"],
  degraded: ["warning", "not answering every call"],
  answering: ["good", "answering"],
  unknown: ["soft", "waiting for an answer"],
};
