// Splits what a command prints into lines of coloured text, as it arrives.

import { TERMINAL_CODE } from "../../core/format.js";

/** A longer line is broken, so that even a log without line breaks can be drawn a part at a time. */
const MAX_LINE_CHARS = 2000;

/** @typedef {{colour?: number, background?: number, isBold?: boolean, isDim?: boolean}} Style */
/** @typedef {{text: string, style: Style}} Span */
/** @typedef {{number: number, kind: "stdout" | "stderr" | "note", text: string, spans: Span[]}} Line */

export class LogLines {
  /** @type {Line[]} A line that grows is replaced, and never changed. */
  lines = [];
  /** @type {string[]} Everything as it was printed. */
  printed = [];
  /** @type {Map<string, {index: number, raw: string, style: Style}>} The unfinished line of each stream. */
  #open = new Map();

  /** @type {(text: string, kind?: "stdout" | "stderr") => this} */
  add(text, kind = "stdout") {
    this.printed.push(text);
    const open = this.#open.get(kind);
    let [index, style] = [open?.raw ? open.index : this.lines.length, open?.style ?? {}];
    const pieces = ((open?.raw ?? "") + text).split("\n");
    for (const [place, piece] of pieces.entries()) {
      const rows = split(piece);
      for (const [row, raw] of rows.entries()) {
        const isUnfinished = place === pieces.length - 1 && row === rows.length - 1;
        if (isUnfinished) this.#open.set(kind, { index, raw, style });
        if (isUnfinished && !raw) break;
        const { spans, after } = parse(raw, style);
        this.lines[index] = { number: index + 1, kind, text: spans.map(({ text }) => text).join(""), spans };
        [index, style] = [this.lines.length, after];
      }
    }
    return this;
  }

  /**
   * Adds a remark of Tend's own, such as that a part was cut.
   * @param {string} text
   */
  note(text) {
    this.#open.clear();
    this.printed.push(`${this.printed.at(-1)?.endsWith("\n") === false ? "\n" : ""}[${text}]\n`);
    this.lines.push({ number: this.lines.length + 1, kind: "note", text, spans: [{ text, style: {} }] });
  }
}

/**
 * Returns the rows of one line. A progress bar redraws its line after a carriage return, so only its last state counts.
 * @param {string} line
 */
function split(line) {
  let end = line.length;
  while (line[end - 1] === "\r") end--;
  const last = line.slice(line.lastIndexOf("\r", end - 1) + 1);
  const rows = [];
  for (let start = 0; start < last.length || rows.length === 0; start += rows.at(-1)?.length || 1) {
    const row = last.slice(start, start + MAX_LINE_CHARS);
    // A break must fall neither within a colour code nor within a character.
    const cut = row.length === MAX_LINE_CHARS ? row.search(/\p{Cc}\[?[\d;]{0,30}$|\p{Surrogate}$/u) : -1;
    rows.push(cut > 0 ? row.slice(0, cut) : row);
  }
  return rows;
}

/** @type {(raw: string, style: Style) => {spans: Span[], after: Style}} */
function parse(raw, style) {
  const [spans, line] = [/** @type {Span[]} */ ([]), raw.replaceAll("\r", "")];
  let [from, after] = [0, style];
  for (const { 0: code, 1: numbers = "", 2: command, index } of line.matchAll(TERMINAL_CODE)) {
    if (index > from) spans.push({ text: line.slice(from, index), style: after });
    if (command === "m") after = restyled(after, numbers.split(/[;:]/).map(Number));
    from = index + code.length;
  }
  if (from < line.length) spans.push({ text: line.slice(from), style: after });
  return { spans, after };
}

/**
 * Applies the numbers of an SGR code (ECMA-48, 8.3.117). Every colour becomes one of the eight basic ones, which have
 * shades that are readable in both themes.
 * @type {(style: Style, codes: number[]) => Style}
 */
function restyled(style, codes) {
  let next = { ...style };
  while (codes.length) {
    const code = codes.shift() ?? 0;
    const [group, digit] = [Math.floor(code / 10), code % 10];
    const colour = () => (digit === 8 ? extendedColour(codes) : digit === 9 ? undefined : digit);
    if (code === 0) next = {};
    else if (code === 1) next.isBold = true;
    else if (code === 2) next.isDim = true;
    else if (code === 22) next.isBold = next.isDim = false;
    else if (group === 3 || group === 9) next.colour = colour();
    else if (group === 4 || group === 10) next.background = colour();
  }
  return next;
}

/**
 * Takes one of xterm's 256 colours, or a red, green and blue, from `codes`, and returns the nearest basic colour.
 * @param {number[]} codes
 */
function extendedColour(codes) {
  let parts = codes.splice(0, codes.shift() === 5 ? 1 : 3);
  if (parts.length === 1) {
    const [index = 0] = parts;
    if (index < 16) return index % 8;
    if (index >= 232) return 7;
    parts = [36, 6, 1].map((step) => Math.floor((index - 16) / step) % 6);
  }
  const brightest = Math.max(...parts);
  return parts.reduce((colour, part, bit) => colour | (part > brightest * 0.6 ? 1 << bit : 0), 0);
}
