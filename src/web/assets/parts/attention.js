// Shows the troubles that need a person's attention, each with its buttons. The gateway supplies the list.

import { call } from "../api.js";
import { h } from "../dom.js";
import { brief, counted, spaced } from "../format.js";
import { address } from "../view.js";
import { action } from "./actions.js";
import { answerButtons, approvalButtons, jobButtons, messageButtons, runButtons } from "./buttons.js";
import { goalButtons } from "./goal.js";
import { link, prose, when } from "./layout.js";

/** The maximum number of messages or failing jobs that are listed individually for one kind of trouble. */
const SHOWN = 5;

/** @type {(key: string, tone: "bad" | "warn", title: Child, detail: Child, buttons?: Child) => HTMLElement} */
const trouble = (key, tone, title, detail, buttons) =>
  h(`li.trouble.${tone}`, { "data-key": key }, h("div.what", h("h3", title), detail), h("div.tools", buttons));

/** @param {Child[]} text */
const note = (...text) => h("p.faint", text);

/** @type {(label: string, href: string) => HTMLElement} */
const look = (label, href) => h("a.button", { href }, label);

/** @param {Api.Approval} approval */
export const approvalItem = (approval) => (approval.tool === "ask" ? questionItem(approval) : requestItem(approval));

/** @param {Api.Approval} approval */
function questionItem(approval) {
  const { question, options } = /** @type {{question: string, options?: string[]}} */ (approval.arguments);
  const expiry = note("A job asks this. The question expires ", when(approval.expires_at), ".");
  return trouble(approval.id, "warn", question, expiry, answerButtons(approval, options ?? []));
}

/** @param {Api.Approval} approval */
const requestItem = (approval) =>
  trouble(
    approval.id,
    "warn",
    ["May the agent call ", h("code", approval.tool), "?"],
    [
      note(
        "It needs your approval, as ",
        prose(approval.rule),
        ". The request expires ",
        when(approval.expires_at),
        ".",
      ),
      h("pre", JSON.stringify(approval.arguments, null, 2)),
    ],
    approvalButtons(approval),
  );

/** @param {Api.Run} run */
export function lostItem(run) {
  const what = run.reason === "uncertain_effect" ? " may or may not have taken effect" : " is lost";
  const title = [link(["runs", run.id], `A run of ${run.job ?? run.origin}`), what];
  return trouble(run.id, "bad", title, note(when(run.ended_at), ": ", brief(run.error ?? "", 300)), runButtons(run));
}

/** @param {Api.Message} message */
function messageItem(message) {
  const outcome = message.status === "unknown" ? " may or may not have arrived" : " could not be delivered";
  const detail = [
    h("blockquote", brief(message.text)),
    note(when(message.created_at), ": ", brief(message.error ?? "", 300)),
  ];
  const title = [link(["outbox", message.id], `A message to ${message.route}`), outcome];
  return trouble(message.id, "bad", title, detail, messageButtons(message));
}

/** @type {(name: string, job: Api.JobView | null) => HTMLElement} */
function jobItem(name, job) {
  if (!job) return trouble(name, "bad", `Job ${name} cannot be read`, note(prose(`See \`tend why ${name}\`.`)));
  const failures = job.failures > 0 && `${counted(job.failures, "failure")} in a row`;
  const cause = job.watch_error ?? (failures || spaced(job.disabled_reason ?? job.last_status ?? ""));
  const title = ["Job ", link(["jobs", name]), job.enabled ? " is failing" : " is disabled"];
  return trouble(name, job.enabled ? "warn" : "bad", title, note(brief(cause, 300)), jobButtons(job));
}

/** @type {(label: string, path: "/resume" | "/reload" | "/imports/enable", done: string) => Child} */
const post = (label, path, done) => action(label, () => call("post", path), { done });

/** @type {Partial<Record<Api.TroubleKind, () => Child>>} */
const BUTTONS = {
  config_error: () => post("Read it again", "/reload", "The config is in force."),
  config_disagreement: () => post("Read it again", "/reload", "The config is in force."),
  safe_mode: () => post("Resume", "/resume", "Tend is at work."),
  pause: () => post("Resume", "/resume", "Tend is at work."),
  full_pools: () => look("See what runs", "#/runs?status=running&all=true"),
  lost_runs: () => look("See them all", "#/runs?status=lost&all=true"),
  imported_jobs: () => post("Enable them", "/imports/enable", "They are on duty."),
  degraded_channels: () => look("See why", "#/outbox"),
  used_up_budgets: () => look("See the spend", "#/spend"),
};

/** @type {Api.TroubleKind[]} */
const GRAVE = ["store_error", "config_error", "config_disagreement", "awaited_gateways", "safe_mode", "lost_runs"];

/**
 * Draws a trouble using the gateway's own text, which works for any kind of trouble.
 * @param {Api.Trouble} item
 */
function plainItem({ kind, subject, text, next }) {
  const buttons =
    kind === "blocked_results" ? look("See the run", address(["runs", subject ?? ""])) : BUTTONS[kind]?.();
  const advice = !buttons && next && note(prose(`See \`${next}\`.`));
  return trouble(`${kind} ${subject ?? text}`, GRAVE.includes(kind) ? "bad" : "warn", prose(text), advice, buttons);
}

/** @param {Api.GoalView} goal */
function goalItem(goal) {
  const title = [link(["goals", goal.id], `The goal “${brief(goal.objective, 60)}”`), " waits for you"];
  return trouble(goal.id, "warn", title, note(prose(goal.execution.reason)), goalButtons(goal));
}

/** @type {(status: "unknown" | "failed", count: number) => Promise<() => Child>} */
async function messageItems(status, count) {
  const { items } = await call("get", "/outbox", { status, limit: SHOWN });
  const [rest, all] = [count - items.length, address(["outbox"], { status })];
  const title = `And ${counted(rest, `more ${status} message`)}`;
  return () => [items.map(messageItem), rest > 0 && trouble(status, "bad", title, null, look("See them all", all))];
}

/** @param {string[]} names */
const otherJobsItem = (names) =>
  trouble(
    "other jobs",
    "warn",
    `And ${counted(names.length, "more failing job")}`,
    h(
      "details",
      h("summary", "Their names"),
      h(
        "p.names",
        names.map((name) => link(["jobs", name])),
      ),
    ),
  );

/**
 * Fetches the data needed to show one trouble with the buttons that resolve it, and returns a function that draws it.
 * @type {(item: Api.Trouble, status: Api.GatewayStatus) => Promise<() => Child>}
 */
async function prepare(item, { lost_runs, stuck_goals, failing_jobs }) {
  const { kind, subject, count } = item;
  const run = kind === "lost_runs" && lost_runs.find(({ id }) => id === subject);
  const goal = kind === "stuck_goals" && stuck_goals.find(({ id }) => id === subject);
  if (run) return () => lostItem(run);
  if (goal) return () => goalItem(goal);
  if (kind === "unknown_messages") return messageItems("unknown", count);
  if (kind === "failed_messages") return messageItems("failed", count);
  if (kind === "approvals") {
    const { items } = await call("get", "/approvals");
    return () => items.map(approvalItem);
  }
  if (kind === "failing_jobs" && subject) {
    const place = failing_jobs.indexOf(subject);
    if (place >= SHOWN) return () => place === SHOWN && otherJobsItem(failing_jobs.slice(SHOWN));
    const job = await call("get", "/jobs/{name}", { name: subject }).catch(() => null);
    return () => jobItem(subject, job);
  }
  return () => plainItem(item);
}

/** @param {Api.GatewayStatus} status */
export async function attention(status) {
  const items = await Promise.all(status.trouble_list.map((item) => prepare(item, status)));
  return () =>
    h(
      "ul.troubles",
      items.map((draw) => draw()),
    );
}
