// Draws one turn of a conversation: what began it, what the agent wrote and did, and how it ended or what it waits for.

import { call } from "../../core/api.js";
import { h } from "../../core/dom.js";
import { holdStream } from "../../core/events.js";
import { brief, capital, spaced } from "../../core/format.js";
import { useObserved } from "../../core/observable.js";
import { useRead } from "../../core/reading.js";
import { action, CopyButton } from "../../parts/actions.js";
import { Disclosure, link, prose, when } from "../../parts/layout.js";
import { fileList } from "../../parts/text/files.js";
import { block } from "../../parts/text/log.js";
import { markdown } from "../../parts/text/markdown.js";
import { argumentList, describeCall, titledBlock } from "../../parts/text/tool_call.js";
import { useEffect, useMemo } from "../../vendor/hooks.js";
import { isGoing } from "./conversation.js";
import { sendMessage } from "./sending.js";
import { beyond, streamVersion } from "./streaming.js";

/** What a turn waits for can change without an event, as when the turn ahead of it ends. */
const POLL_WAIT_MS = 5000;

/** @type {(kind: "person" | "agent" | "tend", content: Child) => Child} */
export const bubble = (kind, content) => h(`div.bubble.${kind}`, content);

/** @type {(part: Omit<Extract<Api.TurnPart, {kind: "call"}>, "kind">, openState: string) => Child} */
function toolCall({ name, arguments: given, result, error }, openState) {
  const [verb, subject] = describeCall(name, given);
  const [outcome, tone] = result === null ? [openState, "busy"] : error ? ["failed", "bad"] : ["done", "good"];
  const summary = [
    h("b", verb),
    h("code.clipped", brief(subject)),
    h(`span.outcome.${tone}`, outcome),
    error && h("span.reason", brief(error)),
  ];
  const content = () => [argumentList(given), titledBlock(error ? "Error" : "Result", result)];
  return h(Disclosure, { kind: "tool", summary, content });
}

/** @type {(part: Api.TurnPart, turn: Api.ConversationTurn) => Child} */
function partView(part, turn) {
  if (part.kind === "call") return toolCall(part, isGoing(turn) ? (turn.status ?? "") : "not finished");
  if (part.kind === "file") return fileList([part.file]);
  if (part.kind === "tend") return h("p.aside", part.text);
  return bubble(part.kind, part.kind === "agent" ? markdown(part.text) : part.text);
}

/**
 * Draws what started a turn: the person's message, or a label if the turn started automatically.
 * @param {Api.ConversationTurn} turn
 */
function cause({ origin, said, files, follow_up, opening }) {
  if (said !== null) return h("div.sent", fileList(files), said.trim() && bubble("person", said));
  const automatic = origin === "goal" ? "Work on the goal" : `Woken by: ${spaced(origin)}`;
  const summary = follow_up ? "↻ Automatic follow-up" : automatic;
  return h(Disclosure, { kind: follow_up ? "cause.follow-up" : "cause", summary, content: () => block(opening ?? "") });
}

/** @param {{run: string, status: Api.Status | null}} props */
function WaitReason({ run, status }) {
  const { data } = useRead(() => call("get", "/why/{subject}", { subject: run }), [status], undefined, {
    pollMs: POLL_WAIT_MS,
  });
  // The sentence begins by naming the run, which is plain to see here.
  const reason = data?.sentences[0]?.replace(/^.*?, (?=is queued|waits for|has failed)/, "It ");
  return reason?.startsWith("It ") ? prose(reason) : "Waiting…";
}

/** @param {{turn: Api.ConversationTurn, streamed: Map<string, number>}} props */
function Progress({ turn, streamed }) {
  useObserved(streamVersion);
  // Text that streams in while the tab is hidden could not be read later.
  useEffect(() => (turn.status === "running" ? holdStream() : undefined), [turn.status]);
  const { run, status } = turn;
  const pieces = beyond(turn, streamed).map((piece) =>
    piece.kind === "text"
      ? piece.text.trim() && bubble("agent", markdown(piece.text))
      : h("p.aside", describeCall(piece.name, {})[0]),
  );
  const state = status === "running" ? link(["runs", run], "Working…") : h(WaitReason, { run, status });
  return [pieces, h(`p.working.${status}`, state)];
}

/** @type {(turn: Api.ConversationTurn, session: string, canRetry: boolean) => Child} */
function ending(turn, session, canRetry) {
  const { run, at, status, error, said, files, parts, partial_text } = turn;
  const hasFailed = status !== null && status !== "succeeded";
  const answer = partial_text ?? parts.findLast((part) => part.kind === "agent")?.text;
  const ask = parts.some(({ kind }) => kind === "call")
    ? "This turn has called tools. Send its message again all the same?"
    : "";
  const retry = () => sendMessage(session, said ?? "", files);
  const failure = status === "cancelled" ? "Stopped." : capital(error ?? `this turn ${spaced(status ?? "")}`);
  return [
    partial_text && bubble("agent", markdown(partial_text)),
    hasFailed && h(`p.failure.${status === "cancelled" ? "idle" : "bad"}`, prose(failure)),
    h(
      "div.stamp",
      link(["runs", run], when(at)),
      answer && h(CopyButton, { text: answer, what: "the answer" }),
      said !== null && canRetry && action("Retry", retry, { kind: "quiet", ask }),
    ),
  ];
}

/**
 * @param {object} props
 * @param {Api.ConversationTurn} props.turn
 * @param {string} props.session
 * @param {boolean} props.canRetry
 * @param {Map<string, number>} props.streamed
 */
export function Turn({ turn, session, canRetry, streamed }) {
  return useMemo(
    () =>
      h(
        "article.turn",
        cause(turn),
        turn.parts.map((part) => partView(part, turn)),
        isGoing(turn) ? h(Progress, { turn, streamed }) : ending(turn, session, canRetry),
      ),
    [turn, canRetry, isGoing(turn) && streamed],
  );
}
