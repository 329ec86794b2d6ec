// Tables of runs, messages and attempts.

import { h } from "../dom.js";
import { brief, dotted, spaced, took } from "../format.js";
import { messageButtons } from "./buttons.js";
import { badge, link, table, when } from "./layout.js";

/** @param {Api.Run} run */
function outcome({ status, reason, count, waits_for, error, output }) {
  const skipped = status === "skipped" && dotted(spaced(reason ?? ""), count > 1 && `${count} slots`);
  return brief(skipped || error || output || (waits_for ? `waits for ${waits_for}` : spaced(reason ?? "")));
}

/** @type {(runs: Api.Run[], isOfOneJob?: boolean) => HTMLElement} */
export const runTable = (runs, isOfOneJob = false) =>
  table(runs, ({ id }) => id, {
    "Run.lead.name": ({ id, job, origin }) => link(["runs", id], spaced((isOfOneJob ? null : job) ?? origin)),
    Status: ({ status, dry_run }) => [badge(status), dry_run && badge("dry_run")],
    "When.faint": ({ started_at, last_due_at, created_at }) => when(started_at ?? last_due_at ?? created_at),
    "Took.minor": took,
    Delivery: ({ delivery }) => delivery !== "none" && badge(delivery),
    "Result.wide": outcome,
  });

/** @param {Api.Message[]} messages */
export const messageTable = (messages) =>
  table(messages, ({ id }) => id, {
    "To.lead.name": ({ id, route }) => link(["outbox", id], route),
    Status: ({ status }) => badge(status),
    "Queued.faint": ({ created_at }) => when(created_at),
    "From.faint.name": ({ notice, job }) => (notice || job) && h("span", notice ? "notice" : job),
    "Text.wide": ({ text }) => brief(text),
    ".buttons": (message) => h("div.tools", messageButtons(message)),
  });

/** @param {Api.Message[]} messages */
export function receiptTable(messages) {
  const receipts = messages.flatMap(({ id, route, receipts }) =>
    receipts.map((receipt) => ({ id, route, ...receipt })),
  );
  if (receipts.length === 0) return null;
  return table(receipts, ({ id, part }) => `${id} ${part}`, {
    "Receipt from.lead": ({ route }) => route,
    "Part.number": ({ part }) => String(part),
    "Given.faint": ({ at }) => when(at),
    "Its id there.wide": ({ provider_id, confirmed }) => (confirmed ? "Confirmed by you" : h("code", provider_id)),
  });
}

/** @param {(Api.Attempt | Api.GoalAttempt)[]} attempts */
export const attemptTable = (attempts) =>
  table(attempts, (attempt) => `${"run" in attempt && attempt.run} ${attempt.number}`, {
    "Attempt.lead": (attempt) =>
      "run" in attempt
        ? link(["runs", attempt.run], `${attempt.part}, attempt ${attempt.number}`)
        : `Attempt ${attempt.number}`,
    End: ({ finish_reason }) => badge(finish_reason ?? "running"),
    "Started.faint": ({ started_at }) => when(started_at),
    "Took.faint": took,
    "Recovery.wide": ({ checkpoint, decision }) =>
      dotted(checkpoint && `stopped at: ${spaced(checkpoint)}`, decision && `decided: ${spaced(decision)}`),
  });
