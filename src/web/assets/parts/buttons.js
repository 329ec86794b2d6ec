// The action buttons for a message, a run or a job, shared by all pages that show one.

import { ASKER, call } from "../core/api.js";
import { address, go } from "../core/router.js";
import { action } from "./actions.js";
import { reportRun } from "./started_run.js";

/**
 * The ways to settle a message, each with the statuses that allow it.
 * @type {{verb: "confirm" | "retry" | "dismiss", label: string, statuses: Api.MessageStatus[], done: string}[]}
 */
export const SETTLEMENTS = [
  { verb: "confirm", label: "It arrived", statuses: ["unknown"], done: "It counts as delivered." },
  { verb: "retry", label: "Send again", statuses: ["unknown", "failed", "pending"], done: "It is queued again." },
  { verb: "dismiss", label: "Dismiss", statuses: ["unknown", "failed", "pending"], done: "Dismissed." },
];

/** @type {(verb: "confirm" | "retry" | "dismiss", id: string) => Promise<unknown>} */
export const settle = (verb, id) => call("post", `/outbox/{id}/${verb}`, { id });

/** @param {Api.Message} message */
export const messageButtons = ({ id, status }) =>
  SETTLEMENTS.filter(({ statuses }) => statuses.includes(status)).map(({ verb, label, done }) =>
    action(verb === "retry" && status === "pending" ? "Try now" : label, () => settle(verb, id), { done }),
  );

/** @param {Api.Run} run */
export function runButtons({ id, job, ended_at, outcome, can_replay, dry_run }) {
  const replay = () => call("post", "/jobs/{name}/run", { name: job ?? "" }, { ...ASKER, replay: id, dry_run });
  return [
    !ended_at && action("Cancel", () => call("post", "/tasks/{id}/cancel", { id })),
    can_replay && action("Replay", () => reportRun(replay()), { ask: `Run ${job} again with this run's event?` }),
    outcome === "blocked" && [
      action("Hand the result over again", () => call("post", "/tasks/{id}/retry", { id })),
      action("Give the result up", () => call("post", "/tasks/{id}/dismiss", { id })),
    ],
  ];
}

/** @param {Api.JobView} job */
const hasWork = (job) => Boolean(!job.expect || job.run || job.prompt || job.prompt_file || job.event || job.say);

/** @type {(job: Api.JobView, label?: string) => Child} */
export function runNowButton(job, label = "Run now") {
  const { name, source, open_run } = job;
  const ask = open_run && source !== "heartbeat" ? `${name} has an open run. Start another beside it?` : "";
  return hasWork(job) && action(label, () => reportRun(call("post", "/jobs/{name}/run", { name }, ASKER)), { ask });
}

/** @param {Api.JobView} job */
export function dryRunButton(job) {
  const start = async () => {
    const { id } = await call("post", "/jobs/{name}/run", { name: job.name }, { ...ASKER, dry_run: true });
    go(address(["runs", id]));
  };
  return hasWork(job) && action("Dry run", start, { kind: "secondary" });
}

/** @param {Api.JobView} job */
export function switchButton({ name, enabled, source }) {
  const flip = () => call("post", enabled ? "/jobs/{name}/disable" : "/jobs/{name}/enable", { name });
  return source !== "heartbeat" && action(enabled ? "Disable" : "Enable", flip, { key: "switch", kind: "secondary" });
}
