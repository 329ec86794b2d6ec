// Tables of runs, messages and attempts.

import { call } from "../core/api.js";
import { h } from "../core/dom.js";
import { brief, capital, dotted, spaced, took } from "../core/format.js";
import { useRead } from "../core/reading.js";
import { messageButtons, runButtons } from "./buttons.js";
import { badge, link, table, when } from "./layout.js";
import { markdownExcerpt } from "./text/markdown.js";

/** @type {Partial<Record<Api.Origin, string>>} */
const ORIGINS = {
  schedule: "On schedule",
  manual: "By hand",
  heartbeat: "Tick",
  resolve: "Continued",
  hook: "Webhook",
};

/** @param {Api.Origin} origin */
export const originName = (origin) => ORIGINS[origin] ?? capital(spaced(origin));

/** @param {Api.Run} run */
export const runBadges = ({ shown_as, status, dry_run }) => [badge(shown_as ?? status), dry_run && badge("dry_run")];

/** @type {Map<string, Promise<string>>} An objective never changes, so it is read once for all of a goal's runs. */
const objectives = new Map();

/** @param {{goal: string}} props */
function GoalName({ goal: id }) {
  const { data } = useRead(() => {
    const unknown = () => {
      objectives.delete(id);
      return "";
    };
    const objective = objectives.get(id) ?? call("get", "/goals/{id}", { id }).then((goal) => goal.objective, unknown);
    objectives.set(id, objective);
    return objective;
  }, [id]);
  return data ? `Goal: ${brief(data, 20)}` : "Goal";
}

/** @type {(runs: Api.Run[], isOfOneJob?: boolean) => Child} */
export const runTable = (runs, isOfOneJob = false) =>
  table(runs, ({ id }) => id, {
    "Run.lead.name": ({ id, job, goal, origin }) =>
      link(["runs", id], goal ? h(GoalName, { goal }) : ((isOfOneJob ? null : job) ?? originName(origin))),
    Status: runBadges,
    "When.faint": ({ started_at, last_due_at, created_at }) => when(started_at ?? last_due_at ?? created_at),
    "Took.minor": took,
    "Result.wide": ({ summary, delivery }) => [
      h("span.summary", summary),
      ["failed", "unknown", "pending"].includes(delivery) && [" ", h("span.faint", "Delivery: "), badge(delivery)],
    ],
    "Actions.buttons": (run) => h("div.tools", runButtons(run)),
  });

/** @type {(messages: Api.Message[], checkbox?: (message: Api.Message) => Child) => Child} */
export const messageTable = (messages, checkbox) =>
  table(messages, ({ id }) => id, {
    "Select.select": checkbox ?? false,
    "To.lead.name": ({ id, route }) => link(["outbox", id], route),
    Status: ({ status }) => badge(status),
    "Queued.faint": ({ created_at }) => when(created_at),
    "From.minor.name": ({ notice, job }) => (notice || job) && h("span", notice ? "Tend" : job),
    "Text.wide": (message) => h("span.clamped", excerpt(message)),
    "Actions.buttons": (message) => h("div.tools", messageButtons(message)),
  });

/**
 * Returns the start of a message on one line, without the marks of its Markdown.
 * @param {Api.Message} message
 */
export const excerpt = ({ text, markdown, files = [] }) =>
  (markdown ? markdownExcerpt(text) : brief(text)) || files.map(({ name }) => name).join(", ");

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
        ? link(
            ["runs", attempt.run],
            `${attempt.part === "segment" ? "Turn" : capital(attempt.part)}, attempt ${attempt.number}`,
          )
        : `Attempt ${attempt.number}`,
    End: ({ finish_reason }) => badge(finish_reason ?? "running"),
    "Started.faint": ({ started_at }) => when(started_at),
    "Took.faint": took,
    "Recovery.wide": ({ checkpoint, decision }) =>
      dotted(checkpoint && `stopped at: ${spaced(checkpoint)}`, decision && `decided: ${spaced(decision)}`),
  });
