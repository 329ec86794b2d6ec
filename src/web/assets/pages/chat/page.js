// The chat page shows a conversation with an agent, the state of its goal, and the list of other conversations.

import { call } from "../../core/api.js";
import { h } from "../../core/dom.js";
import { brief } from "../../core/format.js";
import { useObserved } from "../../core/observable.js";
import { useRead } from "../../core/reading.js";
import { action, complain, toast } from "../../parts/actions.js";
import { sessionParts, useAgents } from "../../parts/agents.js";
import { Approvals, LostRun } from "../../parts/decisions.js";
import { concernsGoal, isElsewhere, isOpen } from "../../parts/goal.js";
import { empty, heading, link, prose, tone, unready, when } from "../../parts/layout.js";
import { markdown, markdownExcerpt } from "../../parts/text/markdown.js";
import { messageBody } from "../../parts/text/message.js";
import { useEffect, useRef, useState } from "../../vendor/hooks.js";
import { beginGoal } from "../goals/form.js";
import { Composer } from "./composer.js";
import { isGoing, useConversation } from "./conversation.js";
import { chatHeader } from "./header.js";
import { Conversations } from "./list.js";
import { commandReplies, runCommand } from "./sending.js";
import { bubble, Turn } from "./turn.js";

/** A turn with this many tool calls counts as long work. */
const LONG_WORK_CALLS = 5;
const DECLINED = "tend.declined";
const GOALS_SHOWN = 10;

/** @typedef {{at: string, node: Child}} Dated */

/** @type {(goal: Api.GoalView, turns: Api.ConversationTurn[]) => Dated[]} */
function goalLines({ id, objective, status, detail, created_at, ended_at }, turns) {
  /** @type {(at: string, word: string, text: Child) => Dated} */
  const line = (at, word, text) => ({
    at,
    node: h(
      `p.goal-line.${tone(word)}`,
      { key: `${id} ${word}` },
      h("span", link(["goals", id], `Goal ${word}`), ": ", text),
    ),
  });
  const end = ended_at ? [line(ended_at, status, prose(brief(detail ?? objective, 240)))] : [];
  // A turn is dated by its end. If a turn set the goal, the marker takes that turn's date so that it follows the turn.
  const next = turns.find(({ at }) => Date.parse(at) >= Date.parse(created_at));
  const isSetByIt = next?.parts.some((part) => part.kind === "call" && part.name === "set_goal");
  return [line(next && isSetByIt ? next.at : created_at, "set", brief(objective)), ...end];
}

/**
 * Draws something that was sent for the conversation, such as a reminder or a file.
 * @type {(message: Api.Message) => Dated}
 */
function delivered(message) {
  const { id, job, notice, route, status, created_at } = message;
  const where = route !== "inbox" && [" · ", link(["outbox", id], `${status} to ${route}`)];
  const label = h(
    "p.sender",
    job ? [notice ? "About " : "From ", link(["jobs", job])] : "Sent",
    " ",
    when(created_at),
    where,
  );
  return {
    at: created_at,
    node: h("article.turn.delivered", { key: id }, bubble("agent", [label, messageBody(message)])),
  };
}

/** @param {{session: string, turn: Api.ConversationTurn | undefined}} props */
function GoalOffer({ session, turn }) {
  const storageKey = `${DECLINED} ${session}`;
  const [declined, setDeclined] = useState(localStorage.getItem(storageKey));
  const calls = turn?.parts.filter(({ kind }) => kind === "call").length ?? 0;
  if (turn?.origin !== "chat" || isGoing(turn) || calls < LONG_WORK_CALLS || declined === turn.run) return null;
  const decline = () => {
    localStorage.setItem(storageKey, turn.run);
    setDeclined(turn.run);
  };
  return h(
    "aside.offer",
    h("p", h("strong", "That was long work. "), "As a goal, it goes on by itself until it is proven done."),
    h(
      "div.tools",
      h("button.primary", { type: "button", onClick: () => beginGoal(session, turn.said ?? "") }, "Make it a goal"),
      h("button", { type: "button", onClick: decline }, "Dismiss"),
    ),
  );
}

/**
 * Marks the conversation's messages in the inbox as read, since they are on the screen.
 * @param {Api.Message[]} messages
 */
function useMarkAsRead(messages) {
  const ids = messages.filter(({ unread }) => unread).map(({ id }) => id);
  useEffect(() => {
    // If this fails, the messages only stay unread.
    if (ids.length > 0 && !document.hidden) call("post", "/inbox/marks", {}, { read: ids }).catch(() => {});
  }, [ids.join()]);
}

/** @param {{session: string}} props */
function Chat({ session }) {
  const { conversation, problem, showEarlier } = useConversation(session);
  const { data: agents } = useAgents();
  const { data: allGoals = [] } = useRead(
    async () => (await call("get", "/goals", { session, limit: GOALS_SHOWN })).items,
    [],
    (event, goals) => event.kind === "goal" || goals?.some((goal) => isOpen(goal) && concernsGoal(event, goal)),
  );
  const [replies, log] = [useObserved(commandReplies), useRef(/** @type {HTMLElement | null} */ (null))];
  useMarkAsRead(conversation?.messages ?? []);
  if (!conversation || !agents) return h("div.chat", unready(problem));

  const { turns, messages, next, streamed } = conversation;
  const [ended, going] = [turns.filter((turn) => !isGoing(turn)), turns.filter(isGoing)];
  /** @type {(goal: Api.GoalView, turn: Api.ConversationTurn | undefined) => boolean} */
  const lastedUntil = (goal, turn) => isOpen(goal) || Date.parse(goal.ended_at ?? "") >= Date.parse(turn?.at ?? "");
  // A goal that ended before the first of these turns belongs to an earlier page, or to before a reset.
  const goals = allGoals.filter((goal) => lastedUntil(goal, ended[0]));
  const goal = goals.find((goal) => lastedUntil(goal, ended.at(-1)));
  const isWritable = !isElsewhere(session);

  /** @type {(turn: Api.ConversationTurn) => Dated} */
  const dated = (turn) => {
    const hasFailed = turn.status !== null && turn.status !== "succeeded";
    const canRetry = isWritable && (hasFailed || turn === turns.at(-1));
    // What a turn sends comes after it, although a turn is dated by its end.
    const sent = messages.filter(({ run }) => run === turn.run).map((message) => delivered(message).node);
    const view = h(Turn, { key: turn.run, turn, session, canRetry, streamed });
    return { at: turn.at, node: [view, ...sent] };
  };
  const runs = new Set(turns.map(({ run }) => run));
  const answers = replies
    .filter(({ key }) => key === session)
    .map(({ at, asked, text }) => ({
      at,
      node: h("article.turn", { key: at }, h("div.sent", bubble("person", asked)), bubble("tend", markdown(text))),
    }));
  const past = [
    ...ended.map(dated),
    ...goals.flatMap((goal) => goalLines(goal, ended)),
    ...messages.filter(({ run }) => !runs.has(run ?? "")).map(delivered),
    ...answers,
  ];
  past.sort((one, other) => Date.parse(one.at) - Date.parse(other.at));
  const items = [...past, ...going.map(dated)].flatMap(({ node }) => node);

  const agent = agents.find(({ name }) => name === sessionParts(session).agent);
  const welcome =
    agent?.model || agent?.acp
      ? "Nothing has been said here yet."
      : "This agent has no model. Add one under `[models]` in the config.";
  const blocker = conversation.session.in_doubt ?? conversation.session.tombstoned_by;
  /** @param {Api.Approval} request */
  const isWanted = (request) => request.session === session || going.some(({ run }) => run === request.run);
  const stop = async () => toast(markdownExcerpt(await runCommand(session, "/stop")));
  const stopButton = going.length > 0 && action("Stop", stop);
  return h(
    "section.chat",
    chatHeader(conversation, agents, goal),
    h(
      "div.transcript",
      { role: "log", tabindex: 0, "aria-label": "Messages", ref: log },
      h(
        "div.turns",
        next && h("button.earlier", { type: "button", onClick: () => showEarlier().catch(complain) }, "Earlier turns"),
        items.length ? items : empty(prose(welcome)),
        h("ul.card.troubles", h(Approvals, { isWanted }), blocker && h(LostRun, { key: blocker, id: blocker })),
        conversation.session.tombstoned_by &&
          h(
            "p.notice.bad",
            "The gateway kept stopping in this conversation, so it takes no turns until it is deleted.",
          ),
      ),
    ),
    isWritable && !goals.some(isOpen) && h(GoalOffer, { session, turn: turns.at(-1) }),
    isWritable
      ? h(Composer, { session, stopButton, onSent: () => log.current?.scrollTo(0, 0) })
      : h("div.tools", h("p.faint", "This conversation takes place in a channel. Write there."), stopButton),
  );
}

/** @param {Place} place */
export function ChatPage({ names: [name = "main"] }) {
  const { agent, session: sessionName } = sessionParts(name);
  const session = `${agent}/${sessionName}`;
  return h("div.chat-page", h(Conversations, { current: session }), h(Chat, { session }));
}

/** The list on a page of its own, for a screen that has no room for it beside a conversation. */
export const ConversationsPage = () => [heading("Conversations"), h(Conversations, { current: null })];
