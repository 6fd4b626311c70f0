// Says so when what the page shows is out of date.

import { byId, el, show } from "./dom.js";
import { moment } from "./format.js";

const PATIENCE_MS = 3000;
const CHECK_MS = 250;

function trouble(feed) {
  if (feed.isLockedOut)
    return "The proxy no longer accepts this page's token. Reload to give the current one.";
  if (feed.error?.status) return `The proxy, or a server in front of it, answers with ${feed.error.message}.`;
  if (feed.error || feed.waitedMs > PATIENCE_MS) return "The proxy does not answer.";
  return null;
}

export function watchConnection(feed) {
  setInterval(() => {
    const text = trouble(feed);
    const age = feed.answeredAt && ` What is shown is from ${moment(feed.answeredAt, Date.now())}.`;
    show(byId("connection"), text && el("p", {}, text, age));
  }, CHECK_MS);
}
