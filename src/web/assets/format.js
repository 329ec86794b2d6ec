// Formats numbers, times and names for display.

/** @type {[string, number][]} */
const UNITS = [
  ["d", 86_400_000],
  ["h", 3_600_000],
  ["m", 60_000],
  ["s", 1000],
];
const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
/** @type {Intl.DateTimeFormatOptions} */
const TO_THE_MINUTE = {
  weekday: "short",
  day: "numeric",
  month: "short",
  hour: "2-digit",
  minute: "2-digit",
  hourCycle: "h23",
};
/** @type {Intl.DateTimeFormatOptions} */
const FULL = { ...TO_THE_MINUTE, second: "2-digit", timeZoneName: "short" };
const [LOCAL, ROUGH] = [new Intl.DateTimeFormat(undefined, FULL), new Intl.DateTimeFormat(undefined, TO_THE_MINUTE)];

/** How far the gateway's clock is ahead of the browser's. */
let skewMs = 0;

/** @param {string} now */
export function setClock(now) {
  skewMs = Date.parse(now) - Date.now();
}

/** @param {number} ms */
export function span(ms) {
  const index = UNITS.findIndex(([, size]) => ms >= size);
  const [large, small] = [UNITS[index], UNITS[index + 1]];
  if (!large) return `${Math.max(0, Math.round(ms))}ms`;
  const count = Math.floor(ms / large[1]);
  const rest = small && count < 10 ? Math.floor((ms % large[1]) / small[1]) : 0;
  return `${count}${large[0]}${rest ? ` ${rest}${small?.[0]}` : ""}`;
}

/** @param {string} at */
export function relative(at) {
  const ahead = Date.parse(at) - Date.now() - skewMs;
  if (Math.abs(ahead) < 1000) return "now";
  return ahead > 0 ? `in ${span(ahead)}` : `${span(-ahead)} ago`;
}

/** @param {{started_at: string | null, ended_at: string | null}} work */
export const took = ({ started_at, ended_at }) =>
  started_at && ended_at ? span(Date.parse(ended_at) - Date.parse(started_at)) : "";

/** @param {string} at */
export const exact = (at) => LOCAL.format(new Date(at));

/** @param {string} at */
export const rough = (at) => ROUGH.format(new Date(at));

/** @type {(at: string, zone: string) => string} */
export function inZone(at, timeZone) {
  try {
    return new Date(at).toLocaleString(undefined, { ...FULL, timeZone });
  } catch {
    // The browser may not know the name of the host's time zone.
    return exact(at);
  }
}

/** @type {(count: number, noun: string) => string} */
export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

/** @param {number} count */
export const compact = (count) => COMPACT.format(count);

/** @param {number} cost */
export const money = (cost) => cost.toFixed(cost > 0 && cost < 0.1 ? 4 : 2);

/** @param {string} word */
export const spaced = (word) => word.replaceAll("_", " ");

/** @param {string} text */
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/**
 * Removes the terminal colour codes from a command's output.
 * @param {string} text
 */
export const plain = (text) => text.replace(/\p{Cc}\[[\d;]*m/gu, "");

/** @type {(text: string, most?: number) => string} */
export function brief(text, most = 160) {
  const line = plain(text.trim().slice(0, 4 * most)).replace(/\s+/g, " ");
  return line.length > most ? `${line.slice(0, most).toWellFormed()}…` : line;
}

/** @param {unknown} value */
export const written = (value) => (typeof value === "string" ? value : JSON.stringify(value));

/** @param {(string | false | null | undefined)[]} parts */
export const dotted = (...parts) => parts.filter(Boolean).join(" · ");
