// The list of conversations, with a search of their titles, their reminders and their transcripts.

import { call } from "../../core/api.js";
import { h } from "../../core/dom.js";
import { useRead, useSettled } from "../../core/reading.js";
import { address } from "../../core/router.js";
import { sessionParts, useAgents } from "../../parts/agents.js";
import { empty, loaded, when } from "../../parts/layout.js";
import { markdownExcerpt } from "../../parts/text/markdown.js";
import { useState } from "../../vendor/hooks.js";
import { openNewChat } from "./sending.js";

const LISTED = 50;
/** A search looks at the titles of this many conversations. */
const MAX_LISTED = 1000;

/** @typedef {{session: string, title: string, active_at?: string, quote?: string}} Row */

/** The search is kept here, so that it outlasts the choice of a conversation. */
let lastSearch = "";

/** @type {(agents: Api.AgentView[], search: string) => Promise<Row[]>} */
async function find(agents, search) {
  const [byTitle, all, ...recalled] = await Promise.all([
    call("get", "/conversations", { search, limit: LISTED }),
    call("get", "/conversations", { limit: MAX_LISTED }),
    ...agents.map(({ name }) =>
      call("post", "/agents/{agent}/recall", { agent: name }, { query: search, in: "chats" }),
    ),
  ]);
  /** @type {Map<string, Row>} */
  const rows = new Map(byTitle.items.map((row) => [row.session, row]));
  for (const { source, text } of recalled.flatMap(({ hits }) => hits)) {
    const row = all.items.find(({ session }) => source === `session ${session}`);
    if (row && !rows.has(row.session)) rows.set(row.session, { ...row, quote: markdownExcerpt(text) });
  }
  return [...rows.values()];
}

/** @type {(agents: Api.AgentView[], limit: number) => Promise<{rows: Row[], hasMore: boolean}>} */
async function latest(agents, limit) {
  const { items, next } = await call("get", "/conversations", { limit });
  const mains = agents.map(({ name }) => ({ session: `${name}/main`, title: "Main conversation" }));
  const unused = mains.filter((main) => !items.some(({ session }) => session === main.session));
  return { rows: [...items, ...unused], hasMore: next !== null && limit < MAX_LISTED };
}

/** @param {{current: string | null}} props */
export function Conversations({ current }) {
  const { data: agents = [] } = useAgents();
  const [[typed, setTyped], [limit, setLimit]] = [useState(lastSearch), useState(LISTED)];
  const search = useSettled(typed.trim());
  const read = useRead(
    async () => (search ? { rows: await find(agents, search), hasMore: false } : latest(agents, limit)),
    [agents.length, search, limit],
    (event) => !search && (event.kind === "session" || (event.kind === "run" && Boolean(event.session))),
    { isList: true },
  );
  /** @param {FieldEvent} event */
  const onInput = ({ currentTarget }) => {
    lastSearch = currentTarget.value;
    setTyped(lastSearch);
  };
  /** @param {Row} row */
  const item = ({ session, title, active_at, quote }) =>
    h(
      "li",
      { key: session },
      h(
        "a",
        { href: address(["chat", session]), "aria-current": session === current && "page" },
        h("span.title", title),
        h(
          "span.faint",
          agents.length > 1 && `${sessionParts(session).agent} · `,
          quote ?? (when(active_at) || "No messages yet"),
        ),
      ),
    );
  const onClick = () => openNewChat(sessionParts(current ?? "main").agent);
  const label = "Search conversations";
  return h(
    "nav.conversations",
    { "aria-label": "Conversations" },
    h("button.primary", { type: "button", onClick }, "New chat"),
    h("input", { type: "search", placeholder: label, "aria-label": label, value: typed, onInput }),
    loaded(read, ({ rows, hasMore }) => [
      rows.length
        ? h("ul", rows.map(item))
        : empty("No conversation matches. In what was said, only whole words match."),
      hasMore && h("button", { type: "button", onClick: () => setLimit(limit * 4) }, "Show more"),
    ]),
  );
}
