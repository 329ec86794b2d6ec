// Controls that help to fill in a job's times. Each writes into its field, which can still be typed in.

import { h } from "../../core/dom.js";

/** @type {Record<string, string>} The weekday field of each choice. */
const DAYS = {
  "*": "Every day",
  "1-5": "On weekdays",
  "0,6": "At weekends",
  MON: "On Mondays",
  TUE: "On Tuesdays",
  WED: "On Wednesdays",
  THU: "On Thursdays",
  FRI: "On Fridays",
  SAT: "On Saturdays",
  SUN: "On Sundays",
};

/** @typedef {(text: string, set: (text: string) => void, zone: string) => Child} Picker */

/** @type {Picker} */
function cronPicker(text, set) {
  const [, minute, hour, weekdays] = /^(\d\d?) (\d\d?) \* \* (\S+)$/.exec(text.trim()) ?? [];
  const days = weekdays && Object.hasOwn(DAYS, weekdays) ? weekdays : "";
  const time = days ? `${hour?.padStart(2, "0")}:${minute?.padStart(2, "0")}` : "";
  /** @type {(days: string, time: string) => void} */
  const write = (days, time) => set(`${Number(time.slice(3, 5))} ${Number(time.slice(0, 2))} * * ${days}`);
  const onDays = (/** @type {FieldEvent} */ { currentTarget: { value } }) => write(value, time || "07:00");
  const onTime = (/** @type {FieldEvent} */ { currentTarget: { value } }) => value && write(days || "*", value);
  return [
    h(
      "select",
      { "aria-label": "Days", value: days, onInput: onDays },
      h("option", { value: "", disabled: true }, "Pick the days"),
      Object.entries(DAYS).map(([value, label]) => h("option", { value }, label)),
    ),
    h("input", { type: "time", "aria-label": "Time of day", defaultValue: time, onInput: onTime }),
  ];
}

/**
 * Writes an instant as in `2027-01-31 07:30`, or returns nothing if the instant or the zone is unknown to the browser.
 * @type {(instant: string, timeZone: string) => string}
 */
function wallClock(instant, timeZone) {
  try {
    // Swedish has the order and the separators of ISO 8601.
    return new Date(instant).toLocaleString("sv-SE", { timeZone, dateStyle: "short", timeStyle: "short" });
  } catch {
    return "";
  }
}

/** @type {Picker} */
function timePicker(text, set, zone) {
  const onInput = (/** @type {FieldEvent} */ { currentTarget: { value } }) => value && set(value.replace("T", " "));
  // A saved time is an instant in UTC.
  const local = text.endsWith("Z") ? wallClock(text, zone) : text;
  const defaultValue = /^\d{4}-\d\d-\d\d \d\d:\d\d$/.test(local) ? local.replace(" ", "T") : "";
  return h("input", { type: "datetime-local", "aria-label": "Pick a date and a time", defaultValue, onInput });
}

/** @type {Record<string, Picker>} */
export const PICKERS = { cron: cronPicker, at: timePicker, start: timePicker };

const DURATIONS = ["30s", "5m", "15m", "30m", "1h", "6h", "12h", "1d", "7d"];

/** @type {Record<string, string[]>} Values to pick from, besides those that the gateway suggests. */
export const SUGGESTIONS = {
  timezone: ["UTC", ...Intl.supportedValuesOf("timeZone")],
  active_hours: ["08:00-18:00", "07:00-22:00"],
  session: ["isolated", "main"],
  ...Object.fromEntries(
    ["every", "expect", "grace", "timeout", "warn_after", "max_late"].map((key) => [key, DURATIONS]),
  ),
};
