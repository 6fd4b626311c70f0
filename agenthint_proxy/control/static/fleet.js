// An upstream as all replicas together see it. Behind a load balancer, any of them may answer the page.

import { sum } from "./format.js";
import { CONDITIONS } from "./words.js";

export const isIll = ({ condition }) => ["bad", "warning"].includes(CONDITIONS[condition][0]);

function merged(own, views) {
  const total = (read) => sum(views, read);
  const failures = views.map((view) => view.last_failure).filter(Boolean);
  return {
    ...own,
    condition: Object.keys(CONDITIONS).find((condition) => views.some((view) => view.condition === condition)),
    illAt: views.filter(isIll).map((view) => view.replica).sort(),
    isWellSomewhere: views.some((view) => view.condition === "answering"),
    calls: total((view) => view.calls),
    in_flight: total((view) => view.in_flight),
    failed: total((view) => view.failed),
    failed_in_a_row: 0,
    recent: {
      calls: total((view) => view.recent.calls),
      answered: total((view) => view.recent.answered),
      hanging: total((view) => view.recent.hanging),
    },
    last_failure: failures.sort((one, other) => other.at_ms - one.at_ms)[0],
  };
}

export function fleetUpstreams({ upstreams, store }) {
  if (!store.other_replicas?.length) return upstreams;
  const replicas = [{ name: store.replica, upstreams }, ...store.other_replicas];
  const views = replicas.flatMap(({ name, upstreams }) => upstreams.map((each) => ({ ...each, replica: name })));
  return upstreams.map((own) =>
    merged(
      own,
      views.filter((view) => view.name === own.name),
    ),
  );
}
