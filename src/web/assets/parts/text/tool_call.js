// Shows a tool call the way that a person would describe it, and not as JSON.

import { h } from "../../core/dom.js";
import { spaced } from "../../core/format.js";
import { block } from "./log.js";

/** @type {Record<string, string>} */
const VERBS = {
  read: "Read",
  write: "Write",
  edit: "Edit",
  fetch: "Fetch",
  web_search: "Search the web",
  recall: "Search memory",
  exec: "Run",
  message: "Send",
  schedule: "Schedule",
  spawn: "Start a subagent",
  ask: "Ask",
  scratch: "Checklist",
  set_goal: "Set a goal",
};
/** The arguments that say what a call is about, in the order in which they are looked for. */
const SUBJECTS = ["command", "path", "url", "query", "task", "question", "objective", "say", "prompt", "text", "name"];

/** @type {(given: unknown) => [string, unknown][]} */
const entriesOf = (given) => (given && typeof given === "object" ? Object.entries(given) : [["arguments", given]]);

/**
 * Returns what a call does, and what it does that to.
 * @type {(name: string, given: unknown) => [string, string]}
 */
export function describeCall(name, given) {
  const texts = new Map(entriesOf(given).flatMap(([key, value]) => (typeof value === "string" ? [[key, value]] : [])));
  const subject = SUBJECTS.map((key) => texts.get(key)).find(Boolean) ?? [...texts.values()][0];
  const verb = Object.hasOwn(VERBS, name) ? VERBS[name] : name;
  return [verb ?? name, [name === "schedule" && texts.get("action"), subject].filter(Boolean).join(": ")];
}

/**
 * Lists all of a call's arguments. Nothing is left out or hidden, since a person may be about to approve the call.
 * @param {unknown} given
 */
export const argumentList = (given) =>
  h(
    "dl.arguments",
    entriesOf(given).map(([name, value]) => {
      const text = typeof value === "string" ? value : JSON.stringify(value, null, 2);
      return h("div", h("dt", spaced(name)), h("dd", exactText(text ?? "")));
    }),
  );

/**
 * Shows a text in full, and spells out the characters that could hide or reorder a part of it.
 * @param {string} text
 */
export function exactText(text) {
  const spell = (/** @type {string} */ character) => `\\u{${character.codePointAt(0)?.toString(16)}}`;
  return h("pre.exact", { tabindex: 0 }, text.replace(/(?![\n\t])[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu, spell));
}

/** @type {(title: string, text: string | null | undefined) => Child} */
export const titledBlock = (title, text) => text && [h("h3", title), block(text)];
