// Numbers and times, for people.

export const number = (value) => value.toLocaleString("en");
export const rounded = (value) =>
  value.toLocaleString("en", { notation: value < 1e5 ? "standard" : "compact" });
export const counted = (count, noun) => `${rounded(count)} ${noun}${count === 1 ? "" : "s"}`;
export const dollars = (amount) =>
  amount >= 1 || !amount
    ? amount.toLocaleString("en", { style: "currency", currency: "USD" })
    : `$${Math.max(amount, 0.0001).toFixed(4)}`;
export const percent = (share) => `${Math.round(100 * share)}%`;
export const spaced = (name) => name.replaceAll("_", " ");
export const capitalised = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const sentence = (text) => `${capitalised(text)}.`;
export const sum = (items, valueOf) => items.reduce((total, item) => total + (valueOf(item) ?? 0), 0);

// {too_large: 2, restoring: 0} becomes "2 too large".
export const counts = (byName) =>
  Object.entries(byName)
    .filter(([, count]) => count)
    .map(([name, count]) => `${rounded(count)} ${spaced(name)}`)
    .join(", ");

export function duration(ms) {
  if (ms < 1000) return `${Math.max(0, Math.round(ms))} ms`;
  if (ms < 120e3) return `${(ms / 1e3).toFixed(ms < 10e3 ? 1 : 0)} s`;
  if (ms < 7200e3) return `${Math.round(ms / 60e3)} min`;
  return ms < 172800e3 ? `${Math.round(ms / 3600e3)} h` : `${Math.round(ms / 86400e3)} days`;
}

export function ago(ms) {
  if (ms < 2000) return "just now";
  return `${ms < 10e3 ? `${Math.floor(ms / 1000)} s` : duration(ms)} ago`;
}

// In the reader's time zone, with the date unless it is that of `now`.
export function moment(ms, now) {
  const date = new Date(ms);
  const time = date.toLocaleTimeString("en", { hourCycle: "h23" });
  if (date.toDateString() === new Date(now).toDateString()) return time;
  return `${date.toLocaleDateString("en", { month: "short", day: "numeric" })}, ${time}`;
}
