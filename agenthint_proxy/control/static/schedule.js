// "Is there room on the server?": for each scheduled server, its cache's use and its held calls over time.

import { Feed, get } from "./api.js";
import { byId, el, facts, note, show, svg, toned } from "./dom.js";
import { counted, duration, moment, number, percent, rounded } from "./format.js";

const [SHORTEST_SPAN_MS, LONGEST_SPAN_MS] = [60e3, 900e3];
const [TOP, HEIGHT, GRID] = [16, 72, 1000]; // GRID is the plot's own unit, which is stretched to fit
export const SOURCES = { configured: "as configured", server: "as the server says", learned: "learned from the traffic" };
const WORKLOADS = { attended: "People", unattended: "Batch work" };

// Each sample stands until the next, so the last one before the span is drawn from its start.
function spanOf(history, now) {
  const from = now - Math.min(LONGEST_SPAN_MS, Math.max(SHORTEST_SPAN_MS, now - history[0].at_ms));
  const samples = history.filter((_, at) => (history[at + 1]?.at_ms ?? Infinity) > from);
  return { from, now, samples };
}

// An outline in steps, which ends on the floor if it is to be filled. An unknown value leaves a gap.
function steps({ from, now, samples }, member, highest, isFilled) {
  const x = (time) => Math.round((GRID * Math.max(0, time - from)) / (now - from));
  const y = (value) => Math.round(GRID * (1 - value / highest));
  const moves = samples.map((sample, at) => {
    if (sample[member] == null) return "";
    const start = samples[at - 1]?.[member] == null ? `M${x(sample.at_ms)} ${isFilled ? `${GRID}V` : ""}` : "V";
    return `${start}${y(sample[member])}H${x(samples[at + 1]?.at_ms ?? now)}`;
  });
  return svg("path", { class: isFilled ? "area" : "limit", d: moves.join("") + (isFilled ? `V${GRID}` : "") });
}

const peak = ({ samples }, member) => Math.max(0, ...samples.map((sample) => sample[member] ?? 0));

function plot(span, tone, scale, description, paths) {
  const time = (x, anchor, at) =>
    svg("text", { x, y: TOP + HEIGHT + 14, "text-anchor": anchor }, moment(at, span.now));
  return svg(
    "svg",
    { class: `plot ${tone}`, height: TOP + HEIGHT + 18, role: "img", "aria-label": description },
    svg("text", { y: TOP - 5 }, scale),
    [TOP, TOP + HEIGHT].map((y) => svg("line", { x2: "100%", y1: y, y2: y })),
    svg("svg", { y: TOP, height: HEIGHT, viewBox: `0 0 ${GRID} ${GRID}`, preserveAspectRatio: "none" }, paths),
    time(0, "start", span.from),
    time("100%", "end", span.now),
  );
}

function usePlot(span) {
  const [used, size] = [peak(span, "used_tokens"), peak(span, "cache_tokens")];
  const highest = Math.max(1, used, size);
  const scale = `${counted(highest, "token")}${size ? " · the dashed line is the cache's size" : ""}`;
  return plot(span, "model", scale, `The cache's use over time, at most ${counted(used, "token")}`, [
    steps(span, "used_tokens", highest, true),
    steps(span, "cache_tokens", highest, false),
  ]);
}

function heldPlot(span) {
  const held = peak(span, "held");
  const highest = Math.max(1, held);
  const description = `The held calls over time, at most ${number(held)}`;
  return plot(span, "held", counted(highest, "call"), description, steps(span, "held", highest, true));
}

function use({ cache_tokens: size, used_tokens: used, source }) {
  if (size == null) return [el("b", { class: "warning" }, "Size unknown"), ` · ${counted(used, "token")} in use`];
  const origin = toned("soft", ` · ${SOURCES[source]}`);
  return [el("b", {}, percent(used / size)), ` of ${counted(size, "token")} in use`, origin];
}

function holdsOf({ calls, held, held_ms: ms }) {
  if (!calls) return null;
  if (!held) return `none of ${counted(calls, "call")} held`;
  return `${rounded(held)} of ${counted(calls, "call")} held, for ${duration(ms / held)} on average`;
}

function serverRow(server, now, isOneOfSeveral) {
  const span = server.history.length > 0 && spanOf(server.history, now);
  const held = el("b", { class: server.held ? "held" : null }, number(server.held));
  const overdue = `${counted(server.overdue, "call")} could be held no longer, and went without room`;
  return el(
    "div",
    { class: "server", "data-key": server.url },
    isOneOfSeveral && el("div", { class: "id soft" }, server.url),
    el("div", {}, el("p", { class: "figure" }, use(server)), span && usePlot(span)),
    el(
      "div",
      {},
      el("p", { class: "figure" }, held, server.held === 1 ? " call is held" : " calls are held"),
      span && heldPlot(span),
    ),
    el(
      "div",
      {},
      facts([
        ["Let through", counted(server.sessions, "session")],
        ...Object.entries(WORKLOADS).map(([workload, name]) => [name, holdsOf(server.holds[workload])]),
        ["Overdue", server.overdue > 0 && toned("warning", overdue)],
      ]),
      server.cache_tokens == null
        ? el(
            "p",
            { class: "notice warning" },
            "No call is held for room until the server gives its cache's size, or its counts of cached " +
              "tokens show it. cacheTokens sets it. People still go first.",
          )
        : note("Sessions that fit in the cache go on. The others wait at the proxy, and people go first."),
    ),
  );
}

function showServers({ servers, now_ms: now }) {
  show(
    byId("servers"),
    servers.map((server) => serverRow(server, now, servers.length > 1)),
  );
}

const card = byId("schedule");
const feed = new Feed({
  everyMs: 1000,
  load: async (signal) => (card.hidden ? { servers: [] } : get("/schedule", {}, signal)),
  onAnswer: showServers,
});

// The card is there, and the proxy is asked, only while an upstream is scheduled.
export function showSchedule(status) {
  const wasHidden = card.hidden;
  card.hidden = !status.upstreams.some((upstream) => upstream.schedule);
  if (wasHidden && !card.hidden) feed.refresh();
}
