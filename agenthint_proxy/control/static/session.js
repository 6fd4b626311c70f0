// The chosen session: its relatives, its timeline and its calls.

import { chosenId, linkTo, takeLinkedCall } from "./address.js";
import { closeCall, openedKey, showCall } from "./call.js";
import { byId, el, facts, note, show, toned } from "./dom.js";
import { MOST_SHOWN } from "./earlier.js";
import { counted, duration, moment, number, rounded, spaced } from "./format.js";
import { moveWithArrows, tabStop } from "./keyboard.js";
import { cachedShare, callName, causeName, priority, relation, result, state } from "./labels.js";
import { timeline } from "./timeline.js";
import { RULES, TERMS } from "./words.js";

const CHILDREN_IN_VIEW = 4;
const PADDING = 28;

const pane = byId("session");
let session = null;
let calls = new Map(); // by id, newest first
let hasSeveralUpstreams = false;
let isLogWhole = true;

function cause({ id, cache }) {
  if (!cache) return toned("soft", "–");
  const isAvoidable = session.remedies[id] && cache.cause !== "compaction";
  const name = toned(isAvoidable ? "warning" : "soft", causeName(cache.cause));
  return [name, cache.lost_tokens > 0 && toned("soft", ` · ${rounded(cache.lost_tokens)} lost`)];
}

const wasHeld = (call) => call.held_ms > 0;

// A heading, a cell, and a class that wraps the column's text or hides it on smaller screens.
const columns = () =>
  [
    ["Started", (call) => toned("soft", moment(call.started_ms, session.now_ms)), "wide"],
    hasSeveralUpstreams && ["Upstream", (call) => call.upstream, "wide"],
    ["Reply", result, "wrapped"],
    session.calls.some(wasHeld) && ["Held", (call) => (wasHeld(call) ? duration(call.held_ms) : "–"), "wide"],
    ["Latency", (call) => (call.latency_ms == null ? "–" : duration(call.latency_ms)), "wide"],
    ["Cached", cachedShare],
    ["Cause", cause, "wrapped"],
    ["Priority", (call) => priority(call) ?? "–", "minor"],
    ["Epoch", (call) => call.epoch, "wide"],
    ["Placed by", (call) => el("span", { title: RULES[call.evidence] }, spaced(call.evidence)), "minor"],
  ].filter(Boolean);

function table() {
  const shown = columns();
  const stop = tabStop(byId("calls"), [...calls.keys()], openedKey());
  const heading = ([name, , size]) => el("th", { class: size, title: TERMS[name] }, name);
  const row = ([key, call]) => {
    const isOpened = key === openedKey();
    const opener = {
      "data-key": key,
      tabindex: key === stop ? 0 : -1,
      "aria-label": `Call ${callName(call)}`,
    };
    return el(
      "tr",
      { class: "call", "data-key": key, "aria-current": isOpened },
      el("td", {}, el("button", { ...opener, "aria-expanded": isOpened }, callName(call))),
      shown.map(([, cell, size]) => el("td", { class: size }, cell(call))),
    );
  };
  const head = el("thead", {}, el("tr", {}, [["Call"], ...shown].map(heading)));
  return el(
    "div",
    { id: "calls", "data-key": session.session_id },
    el("table", {}, head, el("tbody", {}, [...calls].map(row))),
  );
}

const link = (id) => el("a", { class: "id", href: linkTo(id), "data-key": id }, id);

function parent() {
  const point = session.fork_point != null && ` after ${counted(session.fork_point, "message")}`;
  return (
    session.parent_session_id &&
    toned("soft", `${relation(session)} `, link(session.parent_session_id), point)
  );
}

function children() {
  const count = session.child_count;
  if (!count) return null;
  const links = session.children.map((child) => link(child.session_id));
  if (count <= CHILDREN_IN_VIEW)
    return el("p", { id: "children" }, toned("soft", "Forks and sub-agents: "), links);
  const part = count > links.length && `, the latest ${links.length} listed`;
  return el(
    "details",
    { id: "children" },
    el("summary", {}, `${number(count)} forks and sub-agents`, part),
    links,
  );
}

function history() {
  if (!calls.size && !session.call_index)
    return note("This session was announced by an event, and has made no call yet.");
  const trouble = !isLogWhole && note("The call log cannot be used just now, so calls may be missing here.");
  if (!calls.size) return trouble || note("Its calls are no longer in the call log.");
  return [
    trouble,
    session.isCut && note(`These are its last ${number(MOST_SHOWN)} calls. The command export has them all.`),
    timeline(session, pane.clientWidth - PADDING),
    table(),
    el("details", { id: "terms" }, el("summary", {}, "What the columns mean"), facts(Object.entries(TERMS))),
  ];
}

function draw() {
  if (calls.has(openedKey())) showCall(calls.get(openedKey()), session);
  const title = el("h2", {}, session.session_id);
  show(
    pane,
    el("div", { class: "heading" }, title, toned("soft", session.agent_type), state(session), parent()),
    children(),
    history(),
  );
}

export function showSession(fresh, status) {
  if (fresh.session_id !== session?.session_id) closeCall();
  [session, calls] = [fresh, new Map(fresh.calls.toReversed().map((call) => [call.id, call]))];
  hasSeveralUpstreams = status.upstreams.length > 1;
  isLogWhole = status.store.ok;
  const linked = fresh.session_id === chosenId() && takeLinkedCall();
  if (calls.has(linked)) open(linked);
  else draw();
}

export function showInstead(content) {
  session = null;
  closeCall();
  show(pane, content);
}

// On a narrow screen the session is below the list.
export function revealSession() {
  const { top } = pane.getBoundingClientRect();
  if (top >= 0 && top < innerHeight * 0.6) return;
  pane.focus({ preventScroll: true });
  pane.scrollIntoView();
}

function open(key) {
  showCall(calls.get(key), session);
  draw();
}

function close() {
  const opener = pane.querySelector("button[aria-expanded=true]");
  closeCall();
  opener?.focus();
  draw();
}

export function watchSession() {
  pane.addEventListener("click", (event) => {
    const row = event.target.closest(".call");
    if (!row) return;
    row.querySelector("button").focus();
    open(row.dataset.key);
  });
  moveWithArrows(pane, ".call button", (button) => (openedKey() ? open(button.dataset.key) : draw()));
  byId("close").addEventListener("click", close);
  addEventListener("keydown", (event) => event.key === "Escape" && openedKey() && close());
}
