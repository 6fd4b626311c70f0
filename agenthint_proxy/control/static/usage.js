// "Who used what?": the report's totals by a label. It appears when the proxy has labels.

import { byId, el, note, show, toned } from "./dom.js";
import { dollars, number, percent, rounded } from "./format.js";

const ROWS_SHOWN = 50;

const choice = byId("by");
export const chosenLabel = () => choice.value;

const known = (value, format) => (value == null ? toned("soft", "–") : format(value));
const COLUMNS = {
  Calls: (row) => number(row.calls),
  Input: (row) => rounded(row.input_tokens),
  Cached: (row) => known(row.cached_share, percent),
  Lost: (row) => known(row.lost_tokens, rounded),
  Output: (row) => rounded(row.output_tokens),
  Cost: (row) => known(row.cost_usd, dollars),
};

// Says whether that has changed the chosen one.
export function offerLabels(labels) {
  const before = choice.value;
  byId("usage").hidden = !labels.length;
  show(
    choice,
    labels.map((name) => el("option", { value: name, "data-key": name }, `by ${name}`)),
  );
  return choice.value !== before;
}

export function showUsage({ by: rows = [] }) {
  const headings = [chosenLabel(), ...Object.keys(COLUMNS)].map((name) => el("th", {}, name));
  const line = (row) =>
    el(
      "tr",
      {},
      el("td", { class: "wrapped" }, row.value ?? toned("soft", "none")),
      Object.values(COLUMNS).map((cell) => el("td", {}, cell(row))),
    );
  show(
    byId("totals"),
    rows.length
      ? el("table", {}, el("thead", {}, el("tr", {}, headings)), el("tbody", {}, rows.slice(0, ROWS_SHOWN).map(line)))
      : note("No calls in this period."),
    rows.length > ROWS_SHOWN && note(`The command report --by has ${number(rows.length - ROWS_SHOWN)} more.`),
  );
}
