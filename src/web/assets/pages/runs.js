// The run pages show the list of runs, and a single run with everything that was recorded about it.

import { call } from "../api.js";
import { h } from "../dom.js";
import { dotted, exact, money, spaced, took } from "../format.js";
import { runButtons } from "../parts/buttons.js";
import { badge, block, card, choice, empty, facts, heading, link, pager, why } from "../parts/layout.js";
import { attemptTable, messageTable, receiptTable, runTable } from "../parts/lists.js";
import { stepList } from "../parts/steps.js";

const STATUSES = { All: "", Running: "running", Queued: "queued", Failed: "failed", Lost: "lost", Skipped: "skipped" };

/** @type {Page} */
export async function runs({ query }) {
  const status = /** @type {Api.Status | null} */ (query.get("status"));
  const page = await call("get", "/tasks", { status, all: query.has("all"), cursor: query.get("cursor"), limit: 40 });
  return () => [
    heading("Runs"),
    h("div.filters", choice("status", STATUSES), choice("all", { Tasks: "", "With chats and ticks": "true" })),
    h(
      "section.card",
      page.items.length ? runTable(page.items) : empty(status ? `No run is ${status}.` : "Nothing has run yet."),
    ),
    pager(page),
  ];
}

/** @param {Api.RunDetail} run */
const about = (run) =>
  facts([
    ["Id", h("code", run.id)],
    ["Origin", dotted(spaced(run.origin), run.asked_by && `asked by ${run.asked_by}`)],
    ["Given variables", run.env?.join(", ")],
    ["Job", run.job && link(["jobs", run.job])],
    ["Goal", run.goal && link(["goals", run.goal])],
    ["Session", run.session && link(["chat", run.session])],
    ["Part of", run.parent && link(["runs", run.parent])],
    ["Goes on in", run.continued_by && link(["runs", run.continued_by])],
    ["Reason", run.reason && spaced(run.reason)],
    ["Due", run.due_at && exact(run.due_at)],
    ["Started", run.started_at && exact(run.started_at)],
    ["Took", took(run)],
    ["Spent", run.tokens > 0 && dotted(`${run.tokens.toLocaleString("en")} tokens`, run.cost ? money(run.cost) : null)],
  ]);

/** @type {Page} */
export async function run({ names: [id = ""] }) {
  const [run, explanation] = await Promise.all([
    call("get", "/tasks/{id}", { id }),
    call("get", "/why/{subject}", { subject: id }),
  ]);
  const { input, output, error, steps, attempts, messages } = run;
  /** @type {(title: string, text: string | null | undefined) => Child} */
  const text = (title, text) => text && card(title, h("div.padded", block(text)));
  const title = [
    link(["runs"], "Runs"),
    h("span.faint", "/"),
    h("span", run.job ?? spaced(run.origin)),
    badge(run.status),
    run.dry_run && badge("dry_run"),
  ];
  return () => [
    heading(title, runButtons(run)),
    h("div.pair", why(explanation), card("About", about(run))),
    text("Error", error),
    text("Output", output),
    text("Held back", run.held_back && JSON.stringify(run.held_back, null, 2)),
    text(`Input from ${input?.source}`, input?.text),
    steps.length > 0 && card("Steps", stepList(run)),
    attempts.length > 0 && card("Attempts", attemptTable(attempts)),
    messages.length > 0 && card("Messages and receipts", [messageTable(messages), receiptTable(messages)]),
  ];
}
