// Reads a conversation. Only its latest page is read again after a change, and earlier pages are read on request.

import { call } from "../../core/api.js";
import { useRead } from "../../core/reading.js";
import { useRef, useState } from "../../vendor/hooks.js";
import { streamedCounts } from "./streaming.js";

const [FIRST_TURNS, EARLIER_TURNS] = [30, 100];

/** @typedef {Pick<Api.Conversation, "turns" | "messages" | "next">} History */

/** @param {Api.ConversationTurn} turn */
export const isGoing = ({ status }) => status === "queued" || status === "running" || status === "waiting";

/**
 * Puts the latest page after what is known from before it. A turn that has not changed keeps its object, so that it is
 * not drawn again.
 * @type {(known: History | null, page: History) => History}
 */
function merged(known, page) {
  const old = new Map(known?.turns.map((turn) => [turn.run, turn]));
  const turns = page.turns.map((turn) =>
    JSON.stringify(old.get(turn.run)) === JSON.stringify(turn) ? (old.get(turn.run) ?? turn) : turn,
  );
  const [first] = turns;
  // If the pages do not overlap, there may be a gap between them, or the conversation has been reset.
  if (!known || !page.next || !first || !old.has(first.run)) return { ...page, turns };
  const fresh = new Set([...turns.map(({ run }) => run), ...page.messages.map(({ id }) => id)]);
  return {
    turns: [...known.turns.filter((turn) => !fresh.has(turn.run) && !isGoing(turn)), ...turns],
    messages: [...known.messages.filter(({ id }) => !fresh.has(id)), ...page.messages],
    next: known.next,
  };
}

/** @type {(event: Api.StreamEvent, session: string, turns: Api.ConversationTurn[]) => boolean} */
function concerns(event, session, turns) {
  if (event.kind === "run" || event.kind === "session") return event.session === session;
  const turn = "run" in event && turns.find((turn) => isGoing(turn) && turn.run === event.run);
  if (!turn) return false;
  // The end of a tool call has no event of its own, but the model writes on after it.
  return event.kind !== "text" || turn.parts.some((part) => part.kind === "call" && part.result === null);
}

/** @param {string} session */
export function useConversation(session) {
  const history = useRef(/** @type {History | null} */ (null));
  const [, redraw] = useState({});
  const read = useRead(
    async () => {
      const streamed = streamedCounts();
      return { streamed, ...(await call("get", "/conversations/{session}", { session, limit: FIRST_TURNS })) };
    },
    [],
    (event, page) =>
      concerns(event, session, page?.turns ?? []) ||
      (event.kind === "message" && page?.messages.some(({ id }) => id === event.id)),
  );
  const lastMerged = useRef(read.data);
  if (read.data && read.data !== lastMerged.current) {
    [history.current, lastMerged.current] = [merged(history.current, read.data), read.data];
  }

  const showEarlier = async () => {
    const cursor = history.current?.next;
    const page = await call("get", "/conversations/{session}", { session, cursor, limit: EARLIER_TURNS });
    const known = history.current;
    if (!known || known.next !== cursor) return;
    const { turns, messages, next } = page;
    history.current = { turns: [...turns, ...known.turns], messages: [...messages, ...known.messages], next };
    redraw({});
  };
  const conversation = read.data && history.current && { ...read.data, ...history.current };
  return { conversation, problem: read.problem, showEarlier };
}
