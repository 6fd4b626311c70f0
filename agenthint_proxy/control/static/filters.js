// Narrows the list to the sessions that have a certain kind of call. An option's value is its query.

import { byId, el, show } from "./dom.js";
import { causeName } from "./labels.js";

const menus = [...byId("filters").children];

export const filterQuery = () =>
  Object.fromEntries(menus.flatMap((menu) => [...new URLSearchParams(menu.value)]));

export const isFiltered = () => menus.some((menu) => menu.value);

// `choices` are [text, query]. The chosen one stays on offer, and an open menu is left alone.
function offer(id, anyText, choices) {
  const menu = byId(id);
  if (menu === document.activeElement) return;
  const texts = new Map(choices.map(([text, query]) => [`${new URLSearchParams(query)}`, text]));
  const chosen = menu.value;
  if (chosen) texts.set(chosen, menu.selectedOptions[0].text);
  const option = ([value, text]) => el("option", { value, "data-key": value }, text);
  show(menu, [["", anyText], ...texts].map(option));
  menu.value = chosen;
  menu.hidden = !texts.size;
}

export function offerUpstreams(upstreams) {
  const several = upstreams.length > 1 ? upstreams : [];
  offer(
    "with-upstream",
    "Any upstream",
    several.map(({ name }) => [name, { upstream: name }]),
  );
}

export function offerFrom(report, label) {
  const causes = report.causes.map(({ cause }) => [causeName(cause), { cause }]);
  offer("with-trouble", "Any call", [["a failed call", { failed: true }], ...causes]);
  const values = (report.by ?? []).map((row) => row.value).filter((value) => value && value !== "(other)");
  offer(
    "with-label",
    `Any ${label}`,
    values.map((value) => [`${label} ${value}`, { label: `${label}=${value}` }]),
  );
}
