// Collects the text and tool calls of running turns as they stream in. The store has them only once a step has ended.

import { listeners } from "../news.js";
import { here, redraw } from "../view.js";

/** @typedef {Extract<Api.Progress, {kind: "text" | "tool"}>} Piece */

/** How many turns are remembered, whether running or ended. The most recent are kept. */
const MOST_TURNS = 50;

/** @type {Map<string, Piece[]>} */
const turns = new Map();
/** @type {Set<string>} The runs that began while this page was listening. */
const heardWhole = new Set();

listeners.add((news) => {
  if (news.kind === "missed") for (const known of [turns, heardWhole]) known.clear();
  if (news.kind === "run" && news.status === "running") heardWhole.add(news.id);
  for (const run of [...heardWhole].slice(0, -MOST_TURNS)) heardWhole.delete(run);
  if (news.kind !== "text" && news.kind !== "tool" && news.kind !== "trouble") return;
  const pieces = turns.get(news.run) ?? [];
  const last = pieces.at(-1);
  if (news.kind === "trouble") pieces.splice(last?.kind === "text" ? -1 : pieces.length);
  else if (news.kind === "text" && last?.kind === "text") last.text += news.text;
  else pieces.push({ ...news });
  turns.delete(news.run);
  turns.set(news.run, pieces);
  for (const run of [...turns.keys()].slice(0, -MOST_TURNS)) turns.delete(run);
  if (here().names[0] === "chat") redraw();
});

/**
 * Returns how many pieces each run has streamed, up to its latest tool call. Call this before fetching a session: the
 * response will already contain those pieces.
 */
export const heardSoFar = () =>
  new Map([...turns].map(([run, pieces]) => [run, pieces.findLastIndex(({ kind }) => kind === "tool") + 1]));

/**
 * Returns the streamed pieces of a running turn that are not yet among its stored entries. For an outside agent, the
 * entries hold only its calls to Tend's tools.
 * @type {(turn: Api.UnfinishedTurn, heard: Map<string, number>) => Piece[]}
 */
export function beyond({ run, entries }, heard) {
  const replies = entries.flatMap((entry) => ("assistant" in entry ? [entry.assistant] : []));
  const pieces = turns.get(run)?.slice(replies.length ? (heard.get(run) ?? 0) : 0) ?? [];
  const [first, last] = [pieces[0], replies.at(-1)];
  // A fetch can overtake the event for the next tool call, so the first streamed text may already be stored.
  const isStored = first?.kind === "text" && last?.text.trim().endsWith(first.text.trim());
  if (first?.kind === "text" && first === turns.get(run)?.[0] && !heardWhole.has(run) && !isStored) {
    pieces[0] = { ...first, text: `… ${first.text}` };
  }
  return pieces.slice(isStored ? 1 : 0).filter((piece) => piece.kind === "text" || !last);
}
