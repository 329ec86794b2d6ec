// The action buttons for a message, a run, a job or an approval, shared by all pages that show one.

import { ASKER, call } from "../api.js";
import { action } from "./actions.js";

/** @param {Api.Message} message */
export function messageButtons({ id, status }) {
  const dismiss = () => call("post", "/outbox/{id}/dismiss", { id });
  const confirm = () => call("post", "/outbox/{id}/confirm", { id });
  const retry = () => call("post", "/outbox/{id}/retry", { id });
  return [
    status === "unknown" && action("It arrived", confirm, { done: "It counts as delivered." }),
    (status === "unknown" || status === "failed") && action("Send again", retry, { done: "It is queued again." }),
    status === "pending" && action("Try now", retry, { done: "It goes at once." }),
    (status === "failed" || status === "pending") && action("Dismiss", dismiss, { done: "Dismissed." }),
  ];
}

/** @param {Api.Run} run */
export function runButtons({ id, status, reason, resolution, ended_at, outcome }) {
  /** @type {(label: string, resolution: Api.Resolution, done: string) => Child} */
  const resolve = (label, resolution, done) =>
    action(label, () => call("post", "/tasks/{id}/resolve", { id }, { resolution }), { done });
  const isUncertain = reason === "uncertain_effect";
  return [
    !ended_at && action("Cancel", () => call("post", "/tasks/{id}/cancel", { id })),
    outcome === "blocked" && [
      action("Hand the result over again", () => call("post", "/tasks/{id}/retry", { id })),
      action("Give the result up", () => call("post", "/tasks/{id}/dismiss", { id })),
    ],
    status === "lost" &&
      !resolution && [
        isUncertain && resolve("It happened", "happened", "It goes on from after that step."),
        reason !== "unrecoverable" &&
          resolve(isUncertain ? "It did not: do it" : "Go on with it", "not_happened", "It goes on from that step."),
        resolve("Let it go", "abandoned", "It is closed."),
      ],
  ];
}

/** @param {Api.JobView} job */
export function jobButtons(job) {
  const { name, enabled, source, open_run } = job;
  const hasWork = !job.expect || job.run || job.prompt || job.prompt_file || job.event || job.say;
  const flip = () => call("post", enabled ? "/jobs/{name}/disable" : "/jobs/{name}/enable", { name });
  const toggle = action(enabled ? "Disable" : "Enable", flip);
  // Enable and Disable share a key, so that the button keeps the focus when its label changes.
  toggle.dataset.key = "switch";
  const ask = open_run && source !== "heartbeat" ? `${name} has an open run. Start another beside it?` : "";
  return [
    hasWork &&
      action("Run now", () => call("post", "/jobs/{name}/run", { name }, ASKER), { done: `${name} is started.`, ask }),
    source !== "heartbeat" && toggle,
  ];
}

/** @param {Api.Approval} approval */
export const approvalButtons = ({ id }) => [
  action("Allow", () => call("post", "/approvals/{id}/allow", { id }, ASKER), { done: "Allowed.", kind: "primary" }),
  action("Deny", () => call("post", "/approvals/{id}/deny", { id }, ASKER), { done: "Denied." }),
];

/** @type {(approval: Api.Approval, options: string[]) => Child} */
export function answerButtons({ id }, options) {
  const answer = async (/** @type {string | null} */ text) =>
    text && call("post", "/approvals/{id}/answer", { id }, { ...ASKER, text });
  return [
    options.map((option, index) => action(option, () => answer(`#${index + 1}`), { done: "Answered." })),
    action("Write an answer", () => answer(prompt("Your answer"))),
    action("Do not answer", () => call("post", "/approvals/{id}/deny", { id }, ASKER), { done: "Left unanswered." }),
  ];
}
