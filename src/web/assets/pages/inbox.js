// The inbox page shows what was delivered to the inbox, and marks what has not been read.

import { call } from "../core/api.js";
import { h } from "../core/dom.js";
import { useRead } from "../core/reading.js";
import { action } from "../parts/actions.js";
import { Approvals } from "../parts/decisions.js";
import { choice, empty, heading, link, loaded, pager, when } from "../parts/layout.js";
import { messageBody } from "../parts/text/message.js";

const A_PAGE = 30;
/** A longer message is cut in the list, and has a link to the rest. */
const MAX_PREVIEW_CHARS = 1500;

/** @type {Record<string, [page: string, label: string]>} By the prefix of an id. */
const SUBJECTS = { msg: ["outbox", "The message"], goal: ["goals", "The goal"], run: ["runs", "The run"] };

/**
 * Links to the first message, goal and run that a notice names, since their pages have the buttons for them.
 * @param {Api.Message} notice
 */
const subjectLinks = ({ text, run }) =>
  Object.entries(SUBJECTS).map(([prefix, [page, label]]) => {
    const id = new RegExp(`\\b${prefix}_[0-9a-z]{12}\\b`).exec(text)?.[0];
    return id && id !== run && link([page, id], label);
  });

/** @param {Api.Message} message */
function entry(message) {
  const { id, job, run, notice, unread, text, created_at } = message;
  const isCut = text.length > MAX_PREVIEW_CHARS;
  const preview = isCut ? `${text.slice(0, MAX_PREVIEW_CHARS).toWellFormed()}…` : text;
  const flip = () => call("post", "/inbox/marks", {}, unread ? { read: [id] } : { unread: [id] });
  return h(
    `article.card.letter.${unread ? "unread" : ""}`,
    { key: id },
    h(
      "header",
      h("h2", unread && h("span.dot", { role: "img", "aria-label": "Unread" }), notice ? "Tend" : (job ?? "Message")),
      h("span.faint", when(created_at)),
      h("div.tools", action(unread ? "Mark as read" : "Mark as unread", flip, { key: "mark", kind: "quiet" })),
    ),
    messageBody({ ...message, text: preview }),
    h(
      "p.links",
      isCut && link(["inbox", id], "Read it all"),
      notice && subjectLinks(message),
      run && link(["runs", run], "Its run"),
    ),
  );
}

/** @param {Place} place */
export function InboxPage({ query, status }) {
  const [unread, cursor] = [query.has("unread"), query.get("cursor")];
  const read = useRead(
    () => call("get", "/inbox", { unread, cursor, limit: A_PAGE }),
    [unread, cursor],
    (event) => event.kind === "inbox" || (event.kind === "message" && event.route === "inbox"),
    { isList: true },
  );
  // A message that arrives after the page was drawn stays unread.
  const newest = read.data?.items[0]?.id;
  const markAll = () => call("post", "/inbox/marks", {}, { read_until: newest ?? "" });
  const none = unread
    ? "Everything has been read."
    : "Results, reminders and notices arrive here when they have no channel.";
  return [
    heading("Inbox", newest && !cursor && Boolean(status.messages.unread) && action("Mark all as read", markAll)),
    h("ul.card.troubles.narrow", h(Approvals, { isWanted: () => true })),
    h("div.filters", choice("Messages", "unread", { All: "", Unread: "true" })),
    loaded(read, ({ items }) => (items.length ? items.map(entry) : h("div.card", empty(none)))),
    pager(read.data),
  ];
}
