// A session comes with its last calls only. The earlier ones are read from the log, each of them once.

import { get } from "./api.js";

export const COMES_WITH = 100;
export const MOST_SHOWN = 2000;

let log = {};

export async function withEarlierCalls(session, signal) {
  if (session.calls.length < COMES_WITH) return session;
  const id = session.session_id;
  if (log.id !== id) log = { id, calls: [], remedies: {}, after: "", isCut: false };
  for (;;) {
    const page = await get("/calls", { session: id, after: log.after }, signal).catch(() => null);
    signal.throwIfAborted();
    if (!page?.calls.length) break;
    const calls = [...log.calls, ...page.calls];
    const remedies = { ...log.remedies, ...page.remedies };
    log = { id, calls: calls.slice(-MOST_SHOWN), remedies, after: page.next, isCut: calls.length > MOST_SHOWN };
  }
  const latest = new Set(session.calls.map((call) => call.id));
  const calls = [...log.calls.filter((call) => !latest.has(call.id)), ...session.calls];
  calls.sort((one, other) => one.started_ms - other.started_ms);
  return { ...session, calls, remedies: { ...log.remedies, ...session.remedies }, isCut: log.isCut };
}
