// Collects the text and tool calls of running turns as they stream in. The store has them only once a step has ended.

import { listeners } from "../../core/events.js";
import { observable } from "../../core/observable.js";

/** @typedef {Extract<Api.Progress, {kind: "text" | "tool"}>} Piece */

/** How many turns are remembered, whether running or ended. The most recent are kept. */
const MAX_TURNS = 50;

/** @type {Map<string, Piece[]>} */
const turns = new Map();
/** @type {Set<string>} The turns that were queued while this page was listening. */
const streamedFromStart = new Set();
/** Changes at most once for each frame that the browser draws, when something has streamed in. */
export const streamVersion = observable(0);
let isFrameRequested = false;

listeners.add((event) => {
  if (event.kind === "missed") for (const known of [turns, streamedFromStart]) known.clear();
  if (event.kind === "run" && event.session && event.status === "queued") streamedFromStart.add(event.id);
  for (const run of [...streamedFromStart].slice(0, -MAX_TURNS)) streamedFromStart.delete(run);
  if (event.kind !== "text" && event.kind !== "tool" && event.kind !== "trouble") return;
  const pieces = turns.get(event.run) ?? [];
  const last = pieces.at(-1);
  if (event.kind === "trouble") pieces.splice(last?.kind === "text" ? -1 : pieces.length);
  else if (event.kind === "text" && last?.kind === "text") last.text += event.text;
  else pieces.push({ ...event });
  turns.delete(event.run);
  turns.set(event.run, pieces);
  for (const run of [...turns.keys()].slice(0, -MAX_TURNS)) turns.delete(run);
  if (isFrameRequested) return;
  isFrameRequested = true;
  requestAnimationFrame(() => {
    isFrameRequested = false;
    streamVersion.set(streamVersion.get() + 1);
  });
});

/**
 * Returns how many pieces each run has streamed, up to its latest tool call. Call this before fetching a conversation:
 * the response will already contain those pieces.
 */
export const streamedCounts = () =>
  new Map([...turns].map(([run, pieces]) => [run, pieces.findLastIndex(({ kind }) => kind === "tool") + 1]));

/**
 * Returns the streamed pieces of a running turn that are not yet among its stored parts. For an outside agent, the
 * parts hold only its calls to Tend's tools.
 * @type {(turn: Api.ConversationTurn, streamed: Map<string, number>) => Piece[]}
 */
export function beyond({ run, parts }, streamed) {
  const hasReplies = parts.some(({ kind }) => kind === "agent" || kind === "call");
  const pieces = turns.get(run)?.slice(hasReplies ? (streamed.get(run) ?? 0) : 0) ?? [];
  const [first, last] = [pieces[0], parts.findLast((part) => part.kind === "agent")];
  // A fetch can overtake the event for the next tool call, so the first streamed text may already be stored.
  const isStored = first?.kind === "text" && last?.text.endsWith(first.text.trim());
  if (first?.kind === "text" && first === turns.get(run)?.[0] && !streamedFromStart.has(run) && !isStored) {
    pieces[0] = { ...first, text: `… ${first.text}` };
  }
  return pieces.slice(isStored ? 1 : 0).filter((piece) => piece.kind === "text" || !hasReplies);
}
