// The building blocks of page layouts.

import { h } from "../dom.js";
import { exact, plain, relative, spaced } from "../format.js";
import { address, here, varied } from "../view.js";

/** The maximum length of a text that is shown. More would make the page slow, and nobody would read it here. */
const MAX_SHOWN_CHARS = 100_000;

/** @type {Record<string, string>} */
const TONES = Object.fromEntries(
  Object.entries({
    good: "succeeded delivered completed ok",
    bad: "failed timed_out lost degraded exhausted crashed",
    warn: "unknown waiting paused blocked uncertain interrupted",
    busy: "running queued pending sending active evaluating",
  }).flatMap(([tone, words]) => words.split(" ").map((word) => [word, tone])),
);

/** @param {string} word */
export const tone = (word) => TONES[word] ?? "idle";

/** @param {string} word */
export const badge = (word) => h(`span.badge.${tone(word)}`, spaced(word));

/** @param {string | null} at */
export const when = (at) => at && h("time", { datetime: at, title: exact(at) }, relative(at));

/** @type {(names: string[], text?: Child) => HTMLElement} */
export const link = (names, text = names.at(-1)) => h("a", { href: address(names) }, text);

/** @type {(title: Child, ...tools: Child[]) => HTMLElement} */
export const heading = (title, ...tools) => h("header.heading", h("h1", title), h("div.tools", tools));

/** @type {(title: string, body: Child, ...tools: Child[]) => HTMLElement} */
export const card = (title, body, ...tools) =>
  h("section.card", { "data-key": title }, h("header", h("h2", title), h("div.tools", tools)), body);

/** @param {Child[]} text */
export const empty = (...text) => h("p.empty", text);

/** @param {string} text */
export const block = (text) =>
  h(
    "pre",
    plain(text.slice(0, MAX_SHOWN_CHARS)),
    text.length > MAX_SHOWN_CHARS && "\n[Cut here. The CLI shows the rest.]",
  );

/**
 * Renders text from the gateway, which puts commands and keys between backticks. Those parts become `code` elements.
 * @type {(text: string, code?: RegExp) => Child}
 */
export const prose = (text, code = /`([^`]+)`/) =>
  plain(text)
    .split(code)
    .map((part, index) => (index % 2 ? h("code", part) : part));

/** @param {[string, Child][]} pairs */
export const facts = (pairs) =>
  h(
    "dl.facts",
    pairs.map(([name, value]) => value && h("div", { "data-key": name }, h("dt", name), h("dd", value))),
  );

/**
 * Builds a table. On a narrow screen, each row wraps onto a few lines.
 * @template T
 * @param {T[]} items
 * @param {(item: T) => string} key
 * @param {Record<string, (item: T) => Child>} columns A column's name may end in classes, as in `Text.wide`.
 */
export function table(items, key, columns) {
  const cells = Object.entries(columns).map(([name, cell]) => {
    const [title = "", ...kinds] = name.split(".");
    return { title, kind: kinds.join("."), cell };
  });
  /** @param {T} item */
  const row = (item) =>
    h(
      "tr",
      { "data-key": key(item) },
      cells.map(({ title, kind, cell }) => h(`td.${kind}`, { "data-title": title }, cell(item))),
    );
  const titles = cells.map(({ title, kind }) => h(`th.${kind}`, { scope: "col" }, title));
  return h("table", h("thead", h("tr", titles)), h("tbody", items.map(row)));
}

/**
 * Builds a group of links that each set `key` in the URL's query. The first option is the default.
 * @type {(key: string, options: Record<string, string>) => HTMLElement}
 */
export function choice(key, options) {
  const chosen = here().query.get(key) ?? "";
  const option = (/** @type {[string, string]} */ [text, value]) =>
    h("a", { href: varied({ [key]: value }), "aria-current": value === chosen && "true" }, text);
  return h("div.choice", { role: "group", "aria-label": key, "data-key": key }, Object.entries(options).map(option));
}

/** @param {{next: string | null}} page */
export function pager({ next }) {
  const isFirst = !here().query.has("cursor");
  if (isFirst && !next) return null;
  return h(
    "nav.pager",
    { "aria-label": "More of the list" },
    !isFirst && h("a.button", { href: varied({}), "data-key": "first" }, "First page"),
    next && h("a.button", { href: varied({ cursor: next }) }, "Next page"),
  );
}

/** @type {(label: string, used: number, most: number | null | undefined, show: (amount: number) => string) => Child} */
export const meter = (label, used, most, show) =>
  h(
    "div.meter",
    h("span", label),
    h("span.figure", most ? `${show(used)} of ${show(most)}` : show(used)),
    most ? h(`progress.${used >= most ? "bad" : "good"}`, { value: used, max: most, "aria-label": label }) : null,
  );

/** @param {Api.Explanation} explanation */
export const why = ({ sentences, next }) =>
  card(
    "Why",
    h(
      "div.padded.why",
      sentences.map((sentence) => h("p", prose(sentence, /`(tend [^`]+)`/))),
      h("p.faint", "In a terminal: ", h("code", next)),
    ),
  );
