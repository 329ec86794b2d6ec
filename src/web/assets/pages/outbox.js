// The outbox pages show the channels and their health, the list of messages, and a single message.

import { call } from "../api.js";
import { h } from "../dom.js";
import { capital, dotted, spaced } from "../format.js";
import { action } from "../parts/actions.js";
import { messageButtons } from "../parts/buttons.js";
import { badge, block, card, choice, empty, heading, link, pager, prose, table, when, why } from "../parts/layout.js";
import { messageTable, receiptTable } from "../parts/lists.js";

const STATUSES = { All: "", Pending: "pending", Unknown: "unknown", Failed: "failed", Delivered: "delivered" };

/** @param {Api.ChannelStatus} channel */
function channelButtons({ name, listening }) {
  const test = async () => {
    location.hash = `#/outbox/${(await call("post", "/channels/{name}/test", { name })).id}`;
  };
  const flip = () => call("post", listening === "on" ? "/channels/{name}/stop" : "/channels/{name}/start", { name });
  return h(
    "div.tools",
    action("Send a test", test),
    listening !== "off" && action(listening === "on" ? "Stop listening" : "Listen", flip),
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
    ".buttons": channelButtons,
  });

/** @type {Page} */
export async function outbox({ query }) {
  const status = /** @type {Api.MessageStatus | null} */ (query.get("status"));
  const [channels, page] = await Promise.all([
    call("get", "/channels"),
    call("get", "/outbox", { status, cursor: query.get("cursor"), limit: 40 }),
  ]);
  const [noChannel, noMessage] = [
    "The config has no channel, so everything goes to the inbox.",
    "Nothing has been sent yet.",
  ];
  return () => [
    heading("Outbox"),
    card("Channels", channels.items.length ? channelTable(channels.items) : empty(noChannel)),
    card(
      "Messages",
      page.items.length ? messageTable(page.items) : empty(status ? `No message is ${status}.` : noMessage),
      choice("status", STATUSES),
    ),
    pager(page),
  ];
}

/** @type {Page} */
export async function message({ names: [id = ""] }) {
  const [message, explanation] = await Promise.all([
    call("get", "/outbox/{id}", { id }),
    call("get", "/why/{subject}", { subject: id }),
  ]);
  const { route, status, text, files = [], run, receipts } = message;
  return () => [
    heading(
      [link(["outbox"], "Outbox"), h("span.faint", "/"), h("span", `To ${route}`), badge(status)],
      messageButtons(message),
    ),
    why(explanation),
    card("Text", h("div.padded", block(text)), run && link(["runs", run], "Its run")),
    files.length > 0 && card("Files", h("div.padded", block(files.map(({ name }) => name).join("\n")))),
    receipts.length > 0 && card("Receipts", receiptTable([message])),
  ];
}
