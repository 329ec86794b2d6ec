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
  timeZoneName: "short",
};
/** @type {Intl.DateTimeFormatOptions} */
const FULL = { ...TO_THE_MINUTE, second: "2-digit" };
const [LOCAL, ROUGH] = [new Intl.DateTimeFormat(undefined, FULL), new Intl.DateTimeFormat(undefined, TO_THE_MINUTE)];

/** How far the gateway's clock is ahead of the browser's. */
let skewMs = 0;

/** @param {string} at */
export function setClock(at) {
  skewMs = Date.parse(at) - Date.now();
}

/** Returns the time by the gateway's clock, in milliseconds. */
export const now = () => Date.now() + skewMs;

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
  const ahead = Date.parse(at) - now();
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

/** @type {(at: string, zone: string, options?: Intl.DateTimeFormatOptions) => string} */
export function inZone(at, timeZone, options = FULL) {
  try {
    return new Date(at).toLocaleString(undefined, { ...options, timeZone });
  } catch {
    // The browser may not know the name of the host's time zone.
    return exact(at);
  }
}

/** @type {(count: number, noun: string) => string} */
export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

/** @param {number} count */
export const compact = (count) => COMPACT.format(count);

/** @param {number} bytes */
export function size(bytes) {
  if (bytes < 1024) return counted(bytes, "byte");
  return bytes < 1024 ** 2 ? `${Math.round(bytes / 1024)} KiB` : `${(bytes / 1024 ** 2).toFixed(1)} MiB`;
}

/** @param {number} cost */
export const money = (cost) => cost.toFixed(cost > 0 && cost < 0.1 ? 4 : 2);

/** @param {string} word */
export const spaced = (word) => word.replaceAll("_", " ");

/**
 * Begins a text with a capital, unless its first word looks like the name of a file or a key.
 * @param {string} text
 */
export const capital = (text) => text.replace(/^\p{Ll}(?=\p{L}*(?:[\s,:?']|$))/u, (letter) => letter.toUpperCase());

/** Matches a terminal's control sequences (such as colours), commands (such as links and titles) and short escapes. */
// biome-ignore lint/suspicious/noControlCharactersInRegex: these are what it is meant to match
export const TERMINAL_CODE = /\x1b(?:\[([0-?]*)[ -/]*([@-~])|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[ -/]*[0-~])?/g;

/** @param {string} text */
export const plain = (text) => text.replace(TERMINAL_CODE, "");

/** @type {(text: string, most?: number) => string} */
export function brief(text, most = 160) {
  const line = plain(text.trim().slice(0, 4 * most)).replace(/\s+/g, " ");
  return line.length > most ? `${line.slice(0, most).toWellFormed()}…` : line;
}

/** @param {unknown} value */
export const written = (value) => (typeof value === "string" ? value : JSON.stringify(value));

/** @param {(string | false | null | undefined)[]} parts */
export const dotted = (...parts) => parts.filter(Boolean).join(" · ");

/**
 * Shows a command as it was written: a script without the shell that runs it, or a list of arguments.
 * @param {string[]} command
 */
export function commandText(command) {
  if (command[0] === "/bin/sh" && command[1] === "-c") return command.slice(2).join(" ");
  return command.map((word) => (/^[\w./=:@,+-]+$/.test(word) ? word : JSON.stringify(word))).join(" ");
}
