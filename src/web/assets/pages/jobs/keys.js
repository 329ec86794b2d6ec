// Names a job's keys in plain words, and converts their values to and from the text of a field. A key is typed in the
// same syntax as its command-line flag.

import { call } from "../../core/api.js";
import { capital, spaced, written } from "../../core/format.js";
import { useRead } from "../../core/reading.js";
import { items, numeric } from "../../parts/form.js";

/** @type {Record<string, string>} The keys that say when a job runs, each as an answer to "When". */
export const TRIGGERS = {
  cron: "At set times",
  every: "At an interval",
  at: "Once",
  manual: "Only by hand",
  after: "After other jobs",
  hook: "On a call to its webhook",
  stream: "When a command prints a line",
  on_exit: "When a command exits",
  gmail: "On new mail",
};
/** @type {Record<string, string>} The keys that say what a job does, each as an answer to "What". */
export const PAYLOAD_NAMES = {
  run: "Run a command",
  prompt: "Ask an agent",
  say: "Send a fixed text",
  prompt_file: "Ask an agent what a file says",
  event: "Tell the agent's main conversation",
};
export const PAYLOADS = Object.keys(PAYLOAD_NAMES);
export const COMMANDS = ["run", "gate", "stream", "on_exit"];

/** @type {Record<string, string>} A key that is not listed is labelled with its own name. */
const LABELS = {
  trigger: "When",
  payload: "What",
  at: "Time",
  every: "Interval",
  cron: "Cron expression",
  hook: "File with the secret",
  stream: "Command to watch",
  on_exit: "Command to wait for",
  after: "Jobs to follow",
  gmail: "Mailbox",
  run: "Command",
  say: "Text",
  event: "Event text",
  timezone: "Time zone",
  start: "First slot",
  exact: "Exactly on time",
  missed: "Missed slots",
  max_late: "At most this late",
  overlap: "If it still runs",
  match: "Only lines that match",
  min_gap: "Least time between runs",
  after_on: "When they end in",
  expect: "Expect a call",
  keep: "Keep it afterwards",
  gate_on: "The gate opens on",
  idempotent: "Safe to repeat",
  cwd: "Folder",
  env: "Variables",
  to: "Send the result to",
  attach: "Files to attach",
  ack_max_chars: "Longest quiet remark",
  alert: "Send failures to",
};

/** @param {string} key */
export const labelOf = (key) => LABELS[key] ?? capital(spaced(key));

/** @param {string | undefined} job */
export const draftName = (job) => (job ? `job ${job}` : "new job");

export const useJobKeys = () => useRead(async () => (await call("get", "/job-keys")).items, []);

/** @type {(schema: Schema | undefined, type: string) => boolean} */
const is = (schema, type) => [schema?.type].flat().includes(type);

/**
 * Returns the values that a key is limited to, each with its label.
 * @type {(schema: Schema) => [string, string][] | undefined}
 */
export function choicesOf(schema) {
  const words = is(schema, "boolean") ? ["true", "false"] : schema.enum?.filter((word) => word !== null);
  /** @type {Record<string, string>} */
  const labels = { "": "(default)", true: "yes", false: "no" };
  return words && ["", ...words].map((word) => [word, labels[word] ?? word]);
}

/** @type {(key: string, schema: Schema, value: unknown) => string} */
export function asText(key, schema, value) {
  if (value === undefined || value === null) return "";
  if (is(schema, "array") || key === "after") return [value].flat().join(",") || "none";
  if (key === "hook") return Object(value).secret?.file ?? written(value);
  if (!is(schema, "object")) return written(value);
  const pairs = Object.entries(Object(value)).map(([name, value]) => `${name}=${value}`);
  const text = pairs.join(key === "env" ? "\n" : ",");
  // A value with a line break or a leading or trailing space would not survive the round trip as `name=value` text.
  return written(asValue(key, schema, text)) === written(value) ? text : written(value);
}

/**
 * Parses a field's text into the key's value. Empty text becomes null, which unsets the key. Text that cannot be parsed
 * is returned unchanged, for the gateway to reject. `saved` is the key's value so far.
 * @type {(key: string, schema: Schema, text: string, saved?: unknown) => unknown}
 */
export function asValue(key, schema, text, saved) {
  const trimmed = text.trim();
  if (!trimmed) return null;
  // A shell's test, such as `[ "$(ls)" ]`, is valid JSON too. Only a command that was a list of arguments stays one.
  if (COMMANDS.includes(key) && !Array.isArray(saved)) return trimmed;
  if ((is(schema, "boolean") || key === "alert") && ["true", "false"].includes(trimmed)) return trimmed === "true";
  if (is(schema, "integer") || is(schema, "number")) return numeric(trimmed);
  if (is(schema, "array")) return items(text, ",");
  if (!is(schema, "string") && /^[[{]\s*"/.test(trimmed)) {
    try {
      return JSON.parse(trimmed);
    } catch {
      return trimmed;
    }
  }
  if (key === "after" && trimmed.includes(",")) return items(text, ",");
  if (key === "hook") return { secret: { file: trimmed } };
  if (!is(schema, "object")) return key === "match" ? text : trimmed;
  const pairs = items(text, key === "env" ? "\n" : ",").map((pair) => /^([^=]+)=(.*)$/.exec(pair));
  if (pairs.includes(null)) return trimmed;
  return Object.fromEntries(
    pairs.map((pair) => {
      const [name, value] = [pair?.[1]?.trim() ?? "", pair?.[2] ?? ""];
      const inner = schema.properties?.[name];
      return [name, inner ? asValue(name, inner, value) : value];
    }),
  );
}
