// The cached share of each stretch of time, as bars. A red mark below one stands for failed calls.

import { svg } from "./dom.js";
import { counted, moment, number, percent } from "./format.js";

const [TOP, HEIGHT, LEFT_PERCENT] = [6, 84, 11];
const BOTTOM = TOP + HEIGHT;
const FEWEST_SLOTS = 24; // so that the first bar does not fill the chart

function bar(bucket, x, width, now) {
  const share = bucket.cached_share;
  const block = (tone, y, height) =>
    svg("rect", { class: tone, x: `${x}%`, width: `${0.8 * width}%`, y, height });
  const words = [
    counted(bucket.calls, "call"),
    share == null ? "no cached tokens reported" : `${percent(share)} cached`,
    bucket.failed && `${number(bucket.failed)} failed`,
  ];
  return svg(
    "g",
    { "data-key": bucket.start_ms },
    svg("title", {}, `${moment(bucket.start_ms, now)}: ${words.filter(Boolean).join(", ")}`),
    share != null && [block("other", TOP, HEIGHT), block("good", BOTTOM - share * HEIGHT, share * HEIGHT)],
    bucket.failed > 0 && block("bad", BOTTOM + 2, 4),
  );
}

function gridLine(share) {
  const y = BOTTOM - share * HEIGHT;
  return [
    svg("line", { x1: `${LEFT_PERCENT}%`, x2: "100%", y1: y, y2: y }),
    svg("text", { y: y + 4 }, percent(share)),
  ];
}

export function chart(series, now) {
  const width = (100 - LEFT_PERCENT) / Math.max(series.length, FEWEST_SLOTS);
  const xOf = (at) => 100 - (series.length - at) * width;
  const time = (bucket, x, anchor) =>
    svg("text", { x: `${x}%`, y: BOTTOM + 19, "text-anchor": anchor }, moment(bucket.start_ms, now));
  return svg(
    "svg",
    {
      id: "chart",
      height: BOTTOM + 22,
      role: "img",
      "aria-label": "The cached share of the input, over time",
    },
    [0, 0.5, 1].map(gridLine),
    series.map((bucket, at) => bucket.calls > 0 && bar(bucket, xOf(at), width, now)),
    series.length >= FEWEST_SLOTS * 0.7 && time(series[0], xOf(0), "start"),
    time(series.at(-1), 100, "end"),
  );
}
