// Shows a long text or a growing log: its end first, a part at a time, with search and download.

import { h, saveFile } from "../../core/dom.js";
import { counted } from "../../core/format.js";
import { useLayoutEffect, useMemo, useRef, useState } from "../../vendor/hooks.js";
import { LogLines } from "./log_lines.js";

/** @typedef {import("./log_lines.js").Line} Line */

/** The most that is drawn at first, and that one press adds. More would make the page slow. */
const [PART_LINES, PART_CHARS] = [500, 60_000];
/** A text up to this long needs no tools. */
const MAX_SHORT_CHARS = 4000;
/** Nor does a log of up to this many lines, where it is only an aside. */
const MAX_SHORT_LINES = 8;
/** The reader counts as being at the end within this distance. */
const NEAR_END_PX = 24;

/**
 * Shows a text as it was written, with its colours.
 * @param {string} text
 */
export const block = (text) => h(Block, { text });

/** @param {{text: string}} props */
function Block({ text }) {
  const log = useMemo(() => new LogLines().add(text), [text]);
  if (text.length > MAX_SHORT_CHARS) return h(Log, { log, name: "text.txt" });
  return h(
    "pre",
    { tabindex: 0 },
    log.lines.map(({ spans }, index) => [index > 0 && "\n", spans.map(coloured)]),
  );
}

/** @param {import("./log_lines.js").Span} span */
function coloured({ text, style: { colour, background, isBold, isDim } }) {
  const classes = [colour !== undefined && `ink-${colour}`, background !== undefined && `paper-${background}`];
  const selector = [...classes, isBold && "bold", isDim && "faint"].filter(Boolean).join(".");
  return selector ? h(`span.${selector}`, text) : text;
}

/** @type {(text: string, word: string) => Child} */
function marked(text, word) {
  const pattern = new RegExp(`(${word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")})`, "i");
  return text.split(pattern).map((part, index) => (index % 2 ? h("mark", part) : part));
}

/**
 * Returns how many lines make one part, going up or down from `index`.
 * @type {(lines: Line[], index: number, step: 1 | -1) => number}
 */
function partLength(lines, index, step) {
  let [count, chars] = [0, 0];
  for (; lines[index + count * step] && count < PART_LINES && chars < PART_CHARS; count++) {
    chars += lines[index + count * step]?.text.length ?? 0;
  }
  return count;
}

/** @type {WeakMap<Line, Child>} Preact passes over a node that it has drawn before, which keeps a growing log cheap. */
const drawnLines = new WeakMap();

/** @type {(line: Line) => Child} */
function lineView(line) {
  const attributes = { key: line.number, "data-number": line.number };
  if (!drawnLines.has(line)) drawnLines.set(line, h(`div.log-line.${line.kind}`, attributes, line.spans.map(coloured)));
  return drawnLines.get(line);
}

/** @param {{log: LogLines, name: string, isLive?: boolean, isAside?: boolean}} props */
export function Log({ log, name, isLive = false, isAside = false }) {
  const [search, setSearch] = useState("");
  // The lines that are drawn. While this is null, they are the last ones, and follow the log as it grows.
  const [range, setRange] = useState(/** @type {[number, number] | null} */ (null));
  const box = useRef(/** @type {HTMLElement | null} */ (null));
  /** How far from the end of the drawn lines the box is to be scrolled, once they have changed. */
  const distanceToKeep = useRef(/** @type {number | null} */ (null));
  /** The range at which scrolling up has stopped the following. Scrolling back down then resumes it. */
  const scrolledAwayAt = useRef(range);

  const word = search.toLowerCase();
  const lines = useMemo(
    () => (word ? log.lines.filter(({ text }) => text.toLowerCase().includes(word)) : log.lines),
    [log, log.printed.length, word],
  );
  const [start, end] = range ?? [lines.length - partLength(lines, lines.length - 1, -1), lines.length];

  useLayoutEffect(() => {
    const [element, distance] = [box.current, range ? distanceToKeep.current : 0];
    if (element && distance !== null) element.scrollTop = element.scrollHeight - distance;
    distanceToKeep.current = null;
  });
  /** @param {Event & {currentTarget: HTMLElement}} event */
  const onScroll = ({ currentTarget: { scrollHeight, scrollTop, clientHeight } }) => {
    const isAtEnd = scrollHeight - scrollTop - clientHeight < NEAR_END_PX;
    if (!range && !isAtEnd) {
      scrolledAwayAt.current = [start, end];
      setRange(scrolledAwayAt.current);
    } else if (isAtEnd && range === scrolledAwayAt.current) setRange(null);
  };
  const showEarlier = () => {
    distanceToKeep.current = (box.current?.scrollHeight ?? 0) - (box.current?.scrollTop ?? 0);
    setRange([start - partLength(lines, start - 1, -1), end]);
  };
  const showStart = () => {
    distanceToKeep.current = Number.MAX_SAFE_INTEGER;
    setRange([0, partLength(lines, 0, 1)]);
  };
  /** @param {FieldEvent} event */
  const onInput = ({ currentTarget }) => {
    setSearch(currentTarget.value);
    setRange(null);
  };
  /** @type {(label: string, onClick: () => void, attributes?: Attributes) => Child} */
  const button = (label, onClick, attributes = {}) => h("button", { type: "button", onClick }, attributes, label);
  /** @param {Line} line */
  const hit = ({ number, kind, text }) =>
    h(`div.log-line.${kind}`, { key: `hit ${number}`, "data-number": number }, marked(text, search));

  return h(
    "div.log",
    (!isAside || log.lines.length > MAX_SHORT_LINES) &&
      h(
        "div.log-tools",
        h("input", { type: "search", placeholder: "Search", "aria-label": "Search the text", value: search, onInput }),
        h("span.faint.log-count", word ? `${counted(lines.length, "line")} found` : counted(lines.length, "line")),
        button("Start", showStart),
        isLive
          ? button("Follow", () => setRange(range ? null : [start, end]), { "aria-pressed": String(!range) })
          : button("End", () => setRange(null)),
        button("Download", () => saveFile(name, log.printed)),
      ),
    h(
      "div.log-lines",
      { ref: box, tabindex: 0, role: "group", "aria-label": "Lines", onScroll },
      start > 0 && button(`Show earlier lines (${start.toLocaleString("en")})`, showEarlier),
      h("div", lines.slice(start, end).map(word ? hit : lineView)),
      end < lines.length &&
        button(`Show later lines (${(lines.length - end).toLocaleString("en")})`, () =>
          setRange([start, end + partLength(lines, end, 1)]),
        ),
    ),
  );
}
