// Where a session's time went. Side calls run beside the main ones, so they have a lane of their own.

import { dot, el, svg, toned } from "./dom.js";
import { duration, sum } from "./format.js";
import { hasFailed } from "./labels.js";

const LONGEST_WAIT_MS = 30e3;
const LABEL_WIDTH = 70;
const NAMES = {
  model: "model",
  held: "held",
  tools: "tools",
  person: "person",
  side: "side calls",
  failed: "failed",
};

const sentAt = (call) => call.started_ms + call.held_ms;
const latencyOf = (call, session) => call.latency_ms ?? session.now_ms - sentAt(call);

// A main call after its hold, then the wait until the next: a person's part of it, and the tools'.
function spansOf(call, next, session) {
  const latency = latencyOf(call, session);
  const ended = sentAt(call) + latency;
  const until = next?.started_ms ?? (session.state === "finalize" ? session.state_since_ms : session.now_ms);
  const wait = Math.max(0, until - ended);
  const asked = next ? 0 : session.human_wait_ms;
  const isAnswered = call.outcome === "complete";
  const seemsPersons = call.attended === false ? 0 : isAnswered && !call.tools.length ? wait : asked;
  const person = Math.min(wait, next?.human_wait_before_ms ?? seemsPersons);
  const waits = [
    { kind: "held", start: call.started_ms, ms: call.held_ms },
    { kind: "person", start: ended, ms: person },
    { kind: isAnswered && call.tools.length ? "tools" : "other", start: ended + person, ms: wait - person },
  ];
  return [
    {
      kind: call.is_held ? "held" : hasFailed(call.outcome) ? "failed" : "model",
      start: sentAt(call),
      ms: latency,
      drawn: Math.max(1, latency),
    },
    ...waits
      .filter(({ ms }) => ms > 0)
      .map((span) => ({ ...span, isWait: true, drawn: Math.min(span.ms, LONGEST_WAIT_MS) })),
  ];
}

// A function from a moment to its place across the picture, from 0 to 1.
function scaleOf(spans) {
  const inOrder = spans.toSorted((one, other) => one.start - other.start);
  let whole = 0;
  const offsets = inOrder.map((span) => (whole += span.drawn) - span.drawn);
  return (time) => {
    let [at, after] = [0, inOrder.length]; // a binary search for the last span that has begun
    while (after - at > 1) {
      const middle = (at + after) >> 1;
      [at, after] = inOrder[middle].start <= time ? [middle, after] : [at, middle];
    }
    const { start, ms, drawn } = inOrder[at];
    return (offsets[at] + drawn * Math.max(0, Math.min(1, (time - start) / Math.max(1, ms)))) / whole;
  };
}

function bar(span, place, attributes) {
  const [from, to] = [place(span.start), place(span.start + span.ms)];
  const width = Math.max(0.003, to - from);
  return svg(
    "rect",
    { x: `${100 * Math.min(from, 1 - width)}%`, width: `${100 * width}%`, ...attributes },
    svg("title", {}, `${NAMES[span.kind] ?? "waiting"} ${duration(span.ms)}`),
  );
}

// Each new epoch gets a line, and a label where there is room for one.
function epochMarks(calls, place, width) {
  let free = 0;
  const firsts = calls.filter((call, at) => at > 0 && call.epoch !== calls[at - 1].epoch);
  return firsts.map((call) => {
    const x = place(call.started_ms) * width;
    const left = x + LABEL_WIDTH > width ? x - LABEL_WIDTH : x;
    const hasRoom = left >= free;
    if (hasRoom) free = left + LABEL_WIDTH;
    return [
      svg("line", { x1: x, x2: x, y1: 14, y2: 40 }),
      hasRoom && svg("text", { x, y: 11, "text-anchor": left < x ? "end" : "start" }, `epoch ${call.epoch}`),
    ];
  });
}

function legend(spans) {
  const keys = Object.entries(NAMES).map(([kind, name]) => {
    const total = sum(spans, (span) => (span.kind === kind ? span.ms : 0));
    return total > 0 && el("span", {}, dot(kind), `${name} ${duration(total)}`);
  });
  const isShortened = spans.some((span) => span.drawn < span.ms);
  const caveat = isShortened && toned("soft", `waits are drawn up to ${duration(LONGEST_WAIT_MS)}`);
  return el("div", { id: "legend", class: "heading" }, keys, caveat);
}

export function timeline(session, width) {
  const main = session.calls.filter((call) => call.kind !== "side");
  if (!main.length) return null;
  const spans = main.flatMap((call, at) => spansOf(call, main[at + 1], session));
  const sides = session.calls
    .filter((call) => call.kind === "side")
    .map((call) => ({ kind: "side", start: sentAt(call), ms: latencyOf(call, session) }));
  const place = scaleOf(spans);
  return [
    svg(
      "svg",
      {
        id: "timeline",
        height: 46,
        role: "img",
        "aria-label": "The session's time, as the legend sums it up",
      },
      // A call may take a millisecond, so calls are drawn over the waits.
      [...spans.filter((span) => span.isWait), ...spans.filter((span) => !span.isWait)].map((span) =>
        bar(span, place, { class: span.kind, y: 18, height: 20 }),
      ),
      sides.map((span) => bar(span, place, { class: "side", y: 40, height: 6 })),
      epochMarks(main, place, width),
    ),
    legend([...spans, ...sides]),
  ];
}
