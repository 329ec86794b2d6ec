// Draws a session's turns, with markers between them where its goals began and ended.

import { h } from "../dom.js";
import { brief, capital, spaced } from "../format.js";
import { isOpen } from "./goal.js";
import { block, link, prose, tone, when } from "./layout.js";
import { beyond } from "./streaming.js";

/** @typedef {{at: string, node: Child}} Dated */

/** @type {(kind: "person" | "agent" | "tend", text: Child) => HTMLElement} */
export const bubble = (kind, text) => h(`p.bubble.${kind}`, text);

/** @type {(name: string, given: string, result?: string) => HTMLElement} */
const toolCall = (name, given, result) =>
  h(
    `details.tool.${result?.startsWith("Error: ") ? "bad" : ""}`,
    h("summary", h("b", name), h("code.clipped", brief(given))),
    h("div.inside", h("h3", "Arguments"), block(given), result !== undefined && [h("h3", "Result"), block(result)]),
  );

/** @param {Api.Entry[]} entries */
function exchanges(entries) {
  return entries.map((entry, index) => {
    // The gateway's own notes to the model begin with "[Tend ".
    if ("user" in entry) return index > 0 && bubble(entry.user.startsWith("[Tend ") ? "tend" : "person", entry.user);
    if ("file" in entry) return bubble("person", `File: ${entry.file.name}`);
    if (!("assistant" in entry)) return null;
    const { text, calls } = entry.assistant;
    const called = calls.map(({ name, arguments: given }, number) => {
      const result = entries[index + 1 + number];
      return toolCall(name, JSON.stringify(given), result && "tool" in result ? result.tool.text : undefined);
    });
    return [text.trim() && bubble("agent", text.trim()), called];
  });
}

/**
 * Draws what started a turn: the person's message, or a label if the turn started automatically.
 * @param {Api.PastTurn | Api.UnfinishedTurn} turn
 */
function cause({ origin, said, follow_up, entries: [opening] }) {
  if (said !== null) return bubble("person", said);
  const title = follow_up
    ? "↻ Automatic follow-up"
    : origin === "goal"
      ? "Work on the goal"
      : `Woken by: ${spaced(origin)}`;
  const told = opening && "user" in opening && block(opening.user);
  return h(`details.cause.${follow_up ? "follow-up" : ""}`, h("summary", title), told);
}

/** @type {(turn: Api.PastTurn | Api.UnfinishedTurn, rest: Child) => Dated} */
const dated = (turn, rest) => ({
  at: turn.at,
  node: h("div.turn", { "data-key": turn.run }, cause(turn), exchanges(turn.entries), rest),
});

/** @param {Api.UnfinishedTurn} turn */
const isGoing = ({ status }) => ["queued", "running", "waiting"].includes(status);

/** @type {(turn: Api.UnfinishedTurn, streamed: Map<string, number>) => Child} */
function progress(turn, streamed) {
  const { status, error, run } = turn;
  if (!isGoing(turn)) {
    return h(
      "p.bubble.failure",
      prose(capital(error ?? `this turn was ${spaced(status)}`)),
      " ",
      link(["runs", run], "See why"),
    );
  }
  const pieces = beyond(turn, streamed).map((piece) =>
    piece.kind === "text" ? bubble("agent", piece.text.trim()) : toolCall(piece.name, piece.arguments),
  );
  return [pieces, h("p.working", link(["runs", run], status === "running" ? "Working…" : `${capital(status)}…`))];
}

/** @type {(goal: Api.GoalView, transcript: Api.PastTurn[]) => Dated[]} */
function goalLines({ id, objective, status, detail, created_at, ended_at }, transcript) {
  /** @type {(at: string, word: string, text: Child) => Dated} */
  const line = (at, word, text) => ({
    at,
    node: h(
      `p.goal-line.${tone(word)}`,
      { "data-key": `${id} ${word}` },
      h("span", link(["goals", id], `Goal ${word}`), ": ", text),
    ),
  });
  const end = ended_at ? [line(ended_at, status, prose(brief(detail ?? objective, 240)))] : [];
  // A turn is dated by its end. If a turn set the goal, the marker takes that turn's date so that it follows the turn.
  const next = transcript.find(({ at }) => Date.parse(at) >= Date.parse(created_at));
  const isSetByIt = next?.entries.some((entry) => "tool" in entry && entry.tool.name === "set_goal");
  return [line(next && isSetByIt ? next.at : created_at, "set", brief(objective)), ...end];
}

/**
 * Returns the goals that belong to the visible transcript, leaving out those that ended before the session was reset.
 * @type {(session: Api.SessionDetail | null, goals: Api.GoalView[]) => Api.GoalView[]}
 */
export function goalsIn(session, goals) {
  const first = session?.transcript[0]?.at;
  return goals.filter((goal) => isOpen(goal) || (first && Date.parse(goal.ended_at ?? "") >= Date.parse(first)));
}

/**
 * @param {Api.SessionDetail | null} session
 * @param {Api.GoalView[]} goals
 * @param {Dated[]} replies
 * @param {Map<string, number>} streamed
 * @returns {Child[]}
 */
export function conversation(session, goals, replies, streamed) {
  const { transcript = [], unfinished = [] } = session ?? {};
  const past = transcript.map((turn) => dated(turn, h("p.stamp", link(["runs", turn.run], when(turn.at)))));
  const begun = unfinished.filter(({ said, entries }) => said !== null || entries.length > 0);
  const since = (session?.turns ?? 0) > transcript.length ? Date.parse(transcript[0]?.at ?? "") : 0;
  const [going, failed] = [
    begun.filter(isGoing),
    begun.filter((turn) => !isGoing(turn) && Date.parse(turn.at) >= since),
  ];
  const show = (/** @type {Api.UnfinishedTurn} */ turn) => dated(turn, progress(turn, streamed));
  const ended = [...past, ...goals.flatMap((goal) => goalLines(goal, transcript)), ...replies, ...failed.map(show)];
  ended.sort((one, other) => Date.parse(one.at) - Date.parse(other.at));
  return [...ended, ...going.map(show)].map(({ node }) => node);
}
