// Shows the troubles that need a person's attention, each with its buttons. The gateway supplies the list.

import { call } from "../core/api.js";
import { h } from "../core/dom.js";
import { brief, counted } from "../core/format.js";
import { useRead } from "../core/reading.js";
import { address } from "../core/router.js";
import { action } from "./actions.js";
import { messageButtons, runNowButton, switchButton } from "./buttons.js";
import { Approvals, LostRun, note, trouble } from "./decisions.js";
import { goalButtons } from "./goal.js";
import { link, linkButton, prose, when } from "./layout.js";
import { excerpt } from "./lists.js";

/** The maximum number of messages or failing jobs that are listed individually for one kind of trouble. */
const SHOWN = 5;

/** @type {(count: number, href: string) => Child} */
const seeAll = (count, href) => h("a.button", { href, "data-count": count }, `See all ${count}`);

/** @param {Api.Message} message */
function messageItem(message) {
  const outcome = message.status === "unknown" ? " may or may not have arrived" : " could not be delivered";
  const detail = [
    h("blockquote", excerpt(message)),
    note(when(message.created_at), ": ", brief(message.error ?? "", 300)),
  ];
  const title = [link(["outbox", message.id], `A message to ${message.route}`), outcome];
  return trouble(message.id, "bad", title, detail, messageButtons(message));
}

/** @param {{status: "unknown" | "failed", count: number}} props */
function Messages({ status, count }) {
  const { data } = useRead(() => call("get", "/outbox", { status, limit: SHOWN }), [count]);
  const rest = data ? count - data.items.length : 0;
  const title = `And ${counted(rest, `more ${status} message`)}`;
  return [
    data?.items.map(messageItem),
    rest > 0 && trouble(status, "bad", title, null, seeAll(count, address(["outbox"], { show: status }))),
  ];
}

/** @param {{name: string, text: string}} props */
function FailingJob({ name, text }) {
  const { data } = useRead(
    () =>
      Promise.all([
        call("get", "/jobs/{name}", { name }),
        call("get", "/jobs/{name}/runs", { name, group: "failures", brief: true, limit: 1 }),
      ]),
    [text],
    (event) => event.kind === "run" && event.job === name,
    { isList: true },
  );
  const [job, run] = [data?.[0], data?.[1].items[0]];
  const [, rest] = text.split(`"${name}"`);
  const failures = job && job.failures > 1 && `${counted(job.failures, "failure")} in a row. `;
  const cause = job?.watch_error ?? (run && [link(["runs", run.id], when(run.ended_at)), `: ${run.summary}`]);
  const title = rest ? ["Job ", link(["jobs", name]), prose(rest)] : prose(text);
  return trouble(name, job?.enabled ? "warn" : "bad", title, note(failures, cause), [
    job && [runNowButton(job), switchButton(job)],
  ]);
}

/** @param {string[]} names */
function otherJobsItem(names) {
  const list = h(
    "p.names",
    names.map((name) => link(["jobs", name])),
  );
  const title = `And ${counted(names.length, "more failing job")}`;
  return trouble("other jobs", "warn", title, h("details", h("summary", "Their names"), list));
}

/** @type {(label: string, path: "/resume" | "/reload" | "/imports/enable", done: string) => Child} */
const post = (label, path, done) => action(label, () => call("post", path), { done });

/** @type {Partial<Record<Api.TroubleKind, (subject: string, status: Api.GatewayStatus) => Child>>} */
const BUTTONS = {
  config_error: () => post("Read it again", "/reload", "The config is in force."),
  config_disagreement: () => post("Read it again", "/reload", "The config is in force."),
  awaited_gateways: () => linkButton("See the gateways", "#/gateways"),
  safe_mode: () => post("Resume", "/resume", "Tend is at work."),
  pause: () => post("Resume", "/resume", "Tend is at work."),
  full_pools: () => linkButton("See what runs", "#/runs?outcome=running&all=true"),
  lost_runs: (_, { runs }) => seeAll(runs.lost, "#/runs?outcome=unresolved&all=true"),
  blocked_results: (run) => linkButton("See the run", address(["runs", run])),
  stuck_sessions: (session) => linkButton("Open it", address(["chat", session])),
  imported_jobs: () => post("Enable them", "/imports/enable", "They are on duty."),
  degraded_channels: () => linkButton("See why", "#/outbox"),
  used_up_budgets: () => linkButton("See the spend", "#/spend"),
};

/** @type {Api.TroubleKind[]} */
const GRAVE = ["store_error", "config_error", "config_disagreement", "awaited_gateways", "safe_mode", "lost_runs"];

/**
 * Draws a trouble using the gateway's own text, which works for any kind of trouble.
 * @type {(item: Api.Trouble, status: Api.GatewayStatus) => Child}
 */
function plainItem({ kind, subject, text, next }, status) {
  const buttons = BUTTONS[kind]?.(subject ?? "", status);
  const advice = !buttons && next && note(prose(`See \`${next}\`.`));
  return trouble(`${kind} ${subject ?? text}`, GRAVE.includes(kind) ? "bad" : "warn", prose(text), advice, buttons);
}

/** @param {Api.GoalView} goal */
function goalItem(goal) {
  const title = [link(["goals", goal.id], `The goal “${brief(goal.objective, 60)}”`), " waits for you"];
  return trouble(goal.id, "warn", title, note(prose(goal.execution.reason)), goalButtons(goal));
}

/** @type {(item: Api.Trouble, status: Api.GatewayStatus) => Child} */
function itemOf(item, status) {
  const { kind, subject, count, text } = item;
  const goal = kind === "stuck_goals" && status.stuck_goals.find(({ id }) => id === subject);
  if (goal) return goalItem(goal);
  if (kind === "lost_runs" && subject) return h(LostRun, { key: subject, id: subject });
  if (kind === "unknown_messages") return h(Messages, { key: kind, status: "unknown", count });
  if (kind === "failed_messages") return h(Messages, { key: kind, status: "failed", count });
  if (kind === "approvals") return h(Approvals, { key: kind, isWanted: () => true });
  if (kind === "failing_jobs" && subject) {
    const place = status.failing_jobs.indexOf(subject);
    if (place < SHOWN) return h(FailingJob, { key: subject, name: subject, text });
    return place === SHOWN && otherJobsItem(status.failing_jobs.slice(SHOWN));
  }
  return plainItem(item, status);
}

/** @param {Api.GatewayStatus} status */
export const attention = (status) =>
  h(
    "ul.troubles",
    status.trouble_list.map((item) => itemOf(item, status)),
  );
