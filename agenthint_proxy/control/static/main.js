// Joins the control API's three documents to the parts of the page.

import { chooseByDefault, chosenId } from "./address.js";
import { Feed, get, Refused } from "./api.js";
import { showReport, showReportTrouble } from "./cache.js";
import { watchConnection } from "./connection.js";
import { byId } from "./dom.js";
import { withEarlierCalls } from "./earlier.js";
import { offerFrom } from "./filters.js";
import { showHealth } from "./health.js";
import { showSchedule } from "./schedule.js";
import { revealSession, showInstead, showSession, watchSession } from "./session.js";
import { drawList, listQuery, showSessions, watchList } from "./sessions.js";
import { chosenLabel, offerLabels, showUsage } from "./usage.js";
import { missingSession, welcome } from "./welcome.js";

// On a narrow screen, a link's session would be out of view.
let mustReveal = Boolean(chosenId());

// A session that cannot be read must not take the rest of the page with it.
async function loadSession(id, signal) {
  try {
    return id ? await withEarlierCalls(await get("/sessions", { id }, signal), signal) : null;
  } catch (error) {
    if (error instanceof Refused) return error;
    throw error;
  }
}

function showStatus([status, session]) {
  showHealth(status);
  showSchedule(status);
  if (session instanceof Refused) showInstead(missingSession(chosenId(), session, status));
  else if (session) showSession(session, status);
  else if (!status.session_count) showInstead(welcome(status));
  else if (status.sessions.length) {
    chooseByDefault(status.sessions[0].session_id);
    live.refresh();
  }
  showSessions(status);
  if (offerLabels(status.labels)) report.refresh();
  if (mustReveal && (report.answeredAt || report.error)) {
    mustReveal = false;
    revealSession();
  }
}

const live = new Feed({
  everyMs: 1000,
  load: (signal) => Promise.all([get("", listQuery(), signal), loadSession(chosenId(), signal)]),
  onAnswer: showStatus,
});

const period = byId("period");
period.value = new URLSearchParams(location.search).get("period") ?? period.value;
const report = new Feed({
  everyMs: 3000,
  load: (signal) => get("/report", { since: period.value, by: chosenLabel() }, signal),
  onAnswer: (answer) => {
    showReport(answer);
    showUsage(answer);
    offerFrom(answer, chosenLabel());
  },
  onError: showReportTrouble,
});

addEventListener("hashchange", () => {
  drawList();
  live.refresh();
});
period.addEventListener("change", () => {
  history.replaceState(null, "", `?${new URLSearchParams({ period: period.value })}${location.hash}`);
  report.refresh();
});
byId("by").addEventListener("change", () => report.refresh());
watchList({ onQuery: () => live.refresh(), onChoice: revealSession });
watchSession();
watchConnection(live);
live.refresh();
report.refresh();
