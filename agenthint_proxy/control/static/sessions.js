// The list of sessions, with its search and its pages.

import { chosenId, linkTo } from "./address.js";
import { get } from "./api.js";
import { byId, el, show } from "./dom.js";
import { filterQuery, isFiltered, offerUpstreams } from "./filters.js";
import { ago, number } from "./format.js";
import { focusedKey, moveWithArrows, tabStop } from "./keyboard.js";
import { relation, state } from "./labels.js";

const PAGE_SIZE = 50;
const HOLD_MS = 3000;

const list = byId("sessions");
let offset = 0;
let found = 0;
let rows = [];
let now = 0;
let heldUntil = 0;
let hasSeveralUpstreams = false;

const searchText = () => byId("search").value.trim();
export const listQuery = () => ({
  id: searchText(),
  whole_id_first: "",
  offset,
  limit: PAGE_SIZE,
  ...filterQuery(),
});

// Rows keep their places while someone aims at one, and the one with focus stays in the list.
function arranged(fresh) {
  const unplaced = new Map(fresh.map((session) => [session.session_id, session]));
  if (Date.now() >= heldUntil) {
    const focused = rows.filter((row) => row.session_id === focusedKey(list));
    return [...fresh, ...focused.filter((row) => !unplaced.has(row.session_id))];
  }
  const held = rows.map((row) => unplaced.get(row.session_id) ?? row);
  for (const row of held) unplaced.delete(row.session_id);
  return [...held, ...unplaced.values()].slice(0, Math.max(held.length, PAGE_SIZE));
}

function row(session, isTabStop) {
  const id = session.session_id;
  const origin = session.parent_session_id && `${relation(session)} ${session.parent_session_id}`;
  const upstream = hasSeveralUpstreams && session.upstream;
  const calls = session.call_index ? `call ${number(session.call_index)}` : "no calls";
  return el(
    "a",
    { href: linkTo(id), "data-key": id, "aria-current": id === chosenId(), tabindex: isTabStop ? 0 : -1 },
    el("span", { class: "id", title: id }, id),
    el("small", {}, state(session)),
    el("small", { class: "soft" }, [upstream, session.agent_type, calls, origin].filter(Boolean).join(" · ")),
    el("small", { class: "soft" }, ago(now - session.last_seen_ms)),
  );
}

export function drawList() {
  const ids = rows.map((session) => session.session_id);
  const stop = tabStop(list, ids, chosenId());
  show(
    list,
    rows.map((session) => row(session, session.session_id === stop)),
  );
}

function range() {
  if (!found && isFiltered()) return "No session fits.";
  if (!found) return searchText() ? `No session's id contains “${searchText()}”.` : "None yet.";
  return `${number(offset + 1)} to ${number(Math.min(found, offset + PAGE_SIZE))} of ${number(found)}`;
}

const hasPageAt = (start) => start >= 0 && start < found;
const PAGER = { newer: -PAGE_SIZE, older: PAGE_SIZE };

export function showSessions(status) {
  [rows, found, now] = [arranged(status.sessions), status.found_count, status.now_ms];
  hasSeveralUpstreams = status.upstreams.length > 1;
  offerUpstreams(status.upstreams);
  if (!hasPageAt(offset)) offset = 0;
  drawList();
  show(byId("shown"), range());
  for (const [id, step] of Object.entries(PAGER)) {
    byId(id).hidden = found <= PAGE_SIZE;
    byId(id).ariaDisabled = !hasPageAt(offset + step); // `disabled` would drop the focus
  }
}

export function watchList({ onQuery, onChoice }) {
  const turnTo = (start) => {
    [offset, heldUntil, list.scrollTop] = [start, 0, 0];
    onQuery();
  };
  for (const id of ["search", "filters"]) byId(id).addEventListener("input", () => turnTo(0));
  byId("search").addEventListener("keydown", async (event) => {
    if (event.key !== "Enter") return;
    const [first] = (await get("", { ...listQuery(), offset: 0, limit: 1 }).catch(() => null))?.sessions ?? [];
    if (!first) return;
    location.hash = linkTo(first.session_id);
    onChoice();
  });
  for (const [id, step] of Object.entries(PAGER)) {
    byId(id).addEventListener("click", () => hasPageAt(offset + step) && turnTo(offset + step));
  }
  for (const type of ["pointermove", "keydown"])
    list.addEventListener(type, () => (heldUntil = Date.now() + HOLD_MS));
  list.addEventListener("click", (event) => event.target.closest("a") && onChoice());
  moveWithArrows(list, "a", drawList);
}
