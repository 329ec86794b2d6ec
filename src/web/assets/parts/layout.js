// The building blocks of page layouts.

import { h } from "../core/dom.js";
import { capital, exact, plain, relative, spaced } from "../core/format.js";
import { observable } from "../core/observable.js";
import { address, here, replace, varied } from "../core/router.js";
import { useEffect, useState } from "../vendor/hooks.js";

/** @typedef {import("../core/api.js").Problem} Problem */

/** The gateway stops counting unread messages here. */
const MAX_UNREAD_COUNTED = 1000;

/** @type {Record<string, string>} */
const TONES = Object.fromEntries(
  Object.entries({
    good: "succeeded delivered completed ok ready",
    bad: "failed timed_out lost silent degraded exhausted crashed",
    warn: "alert unknown waiting paused blocked uncertain interrupted draining untrusted draft",
    busy: "running queued pending sending active evaluating",
  }).flatMap(([tone, words]) => words.split(" ").map((word) => [word, tone])),
);

/** @param {string} word */
export const tone = (word) => TONES[word] ?? "idle";

/** @param {string} word */
export const badge = (word) => h(`span.badge.${tone(word)}`, { "data-word": word }, spaced(word));

/** @param {Api.GatewayStatus} status */
export const unreadCount = ({ messages: { unread = 0 } }) => (unread < MAX_UNREAD_COUNTED ? String(unread) : "999+");

const seconds = observable(0);
setInterval(() => seconds.set(seconds.get() + 1), 1000);

/** @param {{at: string}} props */
function RelativeTime({ at }) {
  const [, setShown] = useState("");
  useEffect(() => seconds.watch(() => setShown(relative(at))), [at]);
  return h("time", { datetime: at, title: exact(at), "aria-live": "off" }, relative(at));
}

/** @param {string | null | undefined} at */
export const when = (at) => at && h(RelativeTime, { at });

/** @type {(names: string[], text?: Child) => Child} */
export const link = (names, text = names.at(-1)) => h("a", { href: address(names) }, text);

/** @type {(label: Child, href: string, kind?: "primary") => Child} */
export const linkButton = (label, href, kind) => h(`a.button.${kind ?? ""}`, { href }, label);

/** @type {(title: Child, ...tools: Child[]) => Child} */
export const heading = (title, ...tools) => h("header.heading", h("h1", title), h("div.tools", tools));

/**
 * The title of a page that belongs to a section, with a link back to that.
 * @type {(section: string, title: string, ...badges: Child[]) => Child}
 */
export const trail = (section, title, ...badges) => [
  link([section], capital(section)),
  h("span.faint", { "aria-hidden": "true" }, "/"),
  h("span", title),
  badges,
];

/** @type {(title: string, body: Child, ...tools: Child[]) => Child} */
export const card = (title, body, ...tools) =>
  h("section.card", { "aria-label": title }, h("header", h("h2", title), h("div.tools", tools)), body);

/** @param {Child[]} text */
export const empty = (...text) => h("p.empty", text);

/**
 * Renders text from the gateway, which puts commands and keys between backticks. Those parts become `code` elements.
 * @type {(text: string, code?: RegExp) => Child}
 */
export const prose = (text, code = /`([^`]+)`/) =>
  plain(text)
    .split(code)
    .map((part, index) => (index % 2 ? h("code", part) : part));

/** @param {Problem} problem */
export const explain = ({ message, hint }) => [
  prose(capital(message).replace(/(?<![.?\n])$/, ".")),
  hint && [" ", prose(hint)],
];

/**
 * Stands in for a page that has nothing to show, because it is still loading or has failed to.
 * @param {Problem | undefined} problem
 */
export const unready = (problem) =>
  problem
    ? [
        heading(problem.code === "not_found" ? "Not found" : "This page cannot be shown"),
        h("p.card.padded", { role: "alert" }, explain(problem)),
      ]
    : h("p.loading", "Loading…");

/**
 * Draws one part of a page from what has been read, or says why that cannot be done.
 * @type {<T>(read: {data?: T, problem?: Problem}, draw: (data: T) => Child) => Child}
 */
export function loaded({ data, problem }, draw) {
  // An outage has its banner, and what was read before it is still worth showing.
  if (problem && (data === undefined || problem.code === "invalid_input")) {
    return h("p.empty.error", { role: "alert" }, explain(problem));
  }
  return data === undefined ? h("p.loading", "Loading…") : draw(data);
}

/** @param {[string, Child][]} pairs */
export const facts = (pairs) =>
  h(
    "dl.facts",
    pairs.map(([name, value]) => value && h("div", { key: name }, h("dt", name), h("dd", value))),
  );

/**
 * Builds a table. On a narrow screen, each row wraps onto a few lines.
 * @template T
 * @param {T[]} items
 * @param {(item: T) => string} key
 * @param {Record<string, ((item: T) => Child) | false>} columns A name may end in classes, as in `Text.wide`.
 */
export function table(items, key, columns) {
  const cells = Object.entries(columns).flatMap(([name, cell]) => {
    const [title = "", ...kinds] = name.split(".");
    return cell ? [{ title, kind: kinds.join("."), cell }] : [];
  });
  /** @param {T} item */
  const row = (item) =>
    h(
      "tr",
      { key: key(item) },
      cells.map(({ title, kind, cell }) => h(`td.${kind}`, { "data-title": title }, cell(item))),
    );
  const titles = cells.map(({ title, kind }) => h(`th.${kind}`, { scope: "col" }, h("span", title)));
  return h("table.list", h("thead", h("tr", titles)), h("tbody", items.map(row)));
}

/**
 * Builds a group of links that each set `key` in the address. The option with an empty value is the default.
 * @type {(label: string, key: string, options: Record<string, string>) => Child}
 */
export function choice(label, key, options) {
  const chosen = here.get().query.get(key) ?? "";
  const option = (/** @type {[string, string]} */ [text, value]) =>
    h("a", { href: varied({ [key]: value }), "aria-current": value === chosen && "true" }, text);
  return h("div.choice", { role: "group", "aria-label": label }, Object.entries(options).map(option));
}

/**
 * Builds a box whose text is kept under `key` in the address.
 * @type {(label: string, key: string, attributes?: Attributes) => Child}
 */
export const filterBox = (label, key, attributes = { type: "search", "data-slash": "" }) =>
  h("input", attributes, {
    placeholder: label,
    "aria-label": label,
    value: here.get().query.get(key) ?? "",
    onInput: (/** @type {FieldEvent} */ { currentTarget }) => replace(varied({ [key]: currentTarget.value })),
  });

/** @param {{next: string | null} | undefined} page */
export function pager(page) {
  const isFirst = !here.get().query.has("cursor");
  if (isFirst && !page?.next) return null;
  return h(
    "nav.pager",
    { "aria-label": "More of the list" },
    !isFirst && linkButton("First page", varied({})),
    page?.next && linkButton("Next page", varied({ cursor: page.next })),
  );
}

/**
 * A summary that opens to show more. What it hides is not drawn until then, since that may be long.
 * @param {{kind?: string, summary: Child, content: () => Child}} props
 */
export function Disclosure({ kind = "", summary, content }) {
  const [isOpen, setOpen] = useState(false);
  const onToggle = (/** @type {Event & {currentTarget: HTMLDetailsElement}} */ event) =>
    setOpen(event.currentTarget.open);
  return h(`details.${kind}`, { onToggle }, h("summary", summary), isOpen && h("div.inside", content()));
}

/** @type {(label: string, used: number, most: number | null | undefined, show: (amount: number) => string) => Child} */
export const meter = (label, used, most, show) =>
  h(
    "div.meter",
    h("span", label),
    h("span.figure", most ? `${show(used)} of ${show(most)}` : show(used)),
    most ? h(`progress.${used >= most ? "bad" : "good"}`, { max: most, value: used, "aria-label": label }) : null,
  );

/**
 * Draws a sentence of an explanation. Any lines after its first quote what a command has printed.
 * @param {string} sentence
 */
function sentenceView(sentence) {
  const [first = "", ...printed] = sentence.split("\n");
  const quote = () => h("pre", { tabindex: 0 }, plain(printed.join("\n")));
  return [
    h("p", prose(first, /`((?:tend |--|\/)[^`]+)`/)),
    printed.length > 0 && h(Disclosure, { summary: "The end of what it printed", content: quote }),
  ];
}

/** @param {Api.Explanation} explanation */
export const why = ({ sentences, next }) =>
  card("Why", h("div.padded.why", sentences.map(sentenceView), h("p.faint", "In a terminal: ", h("code", next))));
