// The outbox pages show the channels and their health, the list of messages, and a single message.

import { call, Problem } from "../core/api.js";
import { h } from "../core/dom.js";
import { capital, counted, dotted, spaced } from "../core/format.js";
import { useRead } from "../core/reading.js";
import { address, go, here } from "../core/router.js";
import { action, CopyButton, toast } from "../parts/actions.js";
import { messageButtons, SETTLEMENTS, settle } from "../parts/buttons.js";
import {
  badge,
  card,
  choice,
  empty,
  heading,
  link,
  loaded,
  pager,
  prose,
  table,
  trail,
  unready,
  when,
  why,
} from "../parts/layout.js";
import { messageTable, receiptTable } from "../parts/lists.js";
import { messageBody } from "../parts/text/message.js";
import { useEffect, useState } from "../vendor/hooks.js";

const A_PAGE = 40;
const POLL_CHANNELS_MS = 30_000;
const FILTERS = {
  All: "",
  Unsent: "waiting",
  Unsettled: "unsettled",
  Failed: "failed",
  Unknown: "unknown",
  Delivered: "delivered",
};

/** @param {Api.ChannelStatus} channel */
function channelButtons({ name, listening }) {
  const test = async () => go(address(["outbox", (await call("post", "/channels/{name}/test", { name })).id]));
  const flip = () => call("post", listening === "on" ? "/channels/{name}/stop" : "/channels/{name}/start", { name });
  return h(
    "div.tools",
    action("Send a test", test),
    listening !== "off" && action(listening === "on" ? "Stop listening" : "Listen", flip, { key: "listen" }),
  );
}

/** @param {Api.ChannelStatus[]} channels */
const channelTable = (channels) =>
  table(channels, ({ name }) => name, {
    "Channel.lead": ({ name }) => h("strong", name),
    Health: ({ state }) => badge(state),
    "Kind.faint": ({ kind, listening }) => dotted(kind, listening !== "off" && `listener ${spaced(listening)}`),
    "Lately.wide": ({ error, sent_at, polled_at, pending, refused }) => [
      error && h("p", prose(capital(error))),
      h(
        "p.faint",
        sent_at && ["Sent ", when(sent_at), ". "],
        polled_at && ["Polled ", when(polled_at), ". "],
        pending > 0 && `${pending} pending.`,
      ),
      refused.map(({ sender, name, at }) =>
        h("p.faint", "Refused ", h("code", sender), name && ` (${name})`, " ", when(at), "."),
      ),
    ],
    "Actions.buttons": channelButtons,
  });

/**
 * Settles each of the messages, and reports those that the gateway refuses.
 * @type {(verb: "confirm" | "retry" | "dismiss", messages: Api.Message[]) => Promise<void>}
 */
async function settleEach(verb, messages) {
  /** @type {Problem[]} */
  const refusals = [];
  // The oldest goes first, so that they arrive in their order.
  for (const { id } of messages.toReversed()) await settle(verb, id).catch((error) => refusals.push(Problem.of(error)));
  const [first] = refusals;
  if (!first) return toast(`Done for ${counted(messages.length, "message")}.`);
  throw new Problem({
    ...first,
    hint: null,
    message: `${refusals.length} of ${messages.length} were refused: ${first.message}`,
  });
}

/** @type {(status: "failed" | "unknown", count: number) => Child} */
function settleAllButtons(status, count) {
  const all = `all ${counted(count, `${status} message`)}`;
  /** @param {"/outbox/retry" | "/outbox/dismiss"} route */
  const post = async (route) =>
    toast(`Done for ${counted((await call("post", route, {}, { status })).count, "message")}.`);
  const warning = status === "unknown" ? " Some may arrive twice." : "";
  return [
    action(`Send all ${count} again`, () => post("/outbox/retry"), { ask: `Send ${all} again?${warning}` }),
    action(`Dismiss all ${count}`, () => post("/outbox/dismiss"), { ask: `Give up ${all}?` }),
  ];
}

/** @param {{messages: Api.Message[], others: Child}} props */
function SelectableMessages({ messages, others }) {
  const [ids, setIds] = useState(/** @type {string[]} */ ([]));
  const open = messages.filter(({ status }) => SETTLEMENTS.some(({ statuses }) => statuses.includes(status)));
  const chosen = open.filter(({ id }) => ids.includes(id));
  if (open.length === 0) return messageTable(messages);
  /** @type {(label: Child, checked: boolean, next: string[]) => Child} */
  const checkbox = (label, checked, next) =>
    h("label.check", h("input", { type: "checkbox", checked, onChange: () => setIds(next) }), label);
  /** @param {Api.Message} message */
  const ofRow = (message) => {
    const [{ id, route }, isChosen] = [message, chosen.includes(message)];
    const label = h("span.hidden", `Select the message to ${route}`);
    return (
      open.includes(message) && checkbox(label, isChosen, isChosen ? ids.filter((one) => one !== id) : [...ids, id])
    );
  };
  const isAll = chosen.length === open.length;
  const buttons = SETTLEMENTS.filter(({ statuses }) => chosen.every(({ status }) => statuses.includes(status))).map(
    ({ verb, label }) => action(label, () => settleEach(verb, chosen).finally(() => setIds([]))),
  );
  return [
    h(
      "div.bulk",
      { role: "group", "aria-label": "Many messages at once" },
      checkbox(
        chosen.length ? `${chosen.length} selected` : "Select all",
        isAll,
        isAll ? [] : open.map(({ id }) => id),
      ),
      h("div.tools", chosen.length ? buttons : others),
    ),
    messageTable(messages, ofRow),
  ];
}

/** @param {Place} place */
export function OutboxPage({ query, status: { messages: counts } }) {
  const [show, cursor] = [query.get("show"), query.get("cursor")];
  const filter =
    show === "waiting" || show === "unsettled"
      ? { group: /** @type {"waiting" | "unsettled"} */ (show) }
      : { status: /** @type {Api.MessageStatus | null} */ (show) };
  const channels = useRead(
    () => call("get", "/channels"),
    [],
    (event) => event.kind === "message" && event.route !== "inbox",
    { isList: true, pollMs: POLL_CHANNELS_MS },
  );
  const page = useRead(
    () => call("get", "/outbox", { ...filter, cursor, limit: A_PAGE }),
    [show, cursor],
    ({ kind }) => kind === "message",
    { isList: true },
  );
  const others = (show === "failed" || show === "unknown") && counts[show] > 1 && settleAllButtons(show, counts[show]);
  const noChannel = "The config has no channel, so everything goes to the inbox.";
  return [
    heading("Outbox"),
    card(
      "Channels",
      loaded(channels, ({ items }) => (items.length ? channelTable(items) : empty(noChannel))),
    ),
    card(
      "Messages",
      loaded(page, ({ items }) =>
        items.length
          ? h(SelectableMessages, { messages: items, others })
          : empty(show ? "No message matches." : "Nothing has been sent yet."),
      ),
      choice("Status", "show", FILTERS),
    ),
    pager(page.data),
  ];
}

/** @param {Place} place */
export function MessagePage({ names: [id = ""] }) {
  const { data, problem } = useRead(
    () => Promise.all([call("get", "/outbox/{id}", { id }), call("get", "/why/{subject}", { subject: id })]),
    [],
    (event) => event.kind === "message" && event.id === id,
  );
  const isUnread = data?.[0].unread;
  useEffect(() => {
    // If this fails, the message only stays unread.
    if (isUnread) call("post", "/inbox/marks", {}, { read: [id] }).catch(() => {});
  }, [isUnread]);
  if (!data) return unready(problem);
  const [message, explanation] = data;
  const { route, status, text, job, run, receipts } = message;
  const isInInbox = here.get().names[0] === "inbox";
  return [
    heading(
      isInInbox ? trail("inbox", job ?? "Message") : trail("outbox", `To ${route}`, badge(status)),
      messageButtons(message),
    ),
    card(
      "Text",
      h("div.padded.stack", messageBody(message)),
      run && link(["runs", run], "Its run"),
      h(CopyButton, { text, what: "the text" }),
    ),
    why(explanation),
    receipts.length > 0 && !isInInbox && card("Receipts", receiptTable([message])),
  ];
}
