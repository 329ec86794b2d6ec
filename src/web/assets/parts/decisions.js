// Draws what waits for a person's decision, with all that the decision needs: an approval, a question or a lost run.

import { ASKER, call } from "../core/api.js";
import { h } from "../core/dom.js";
import { brief, commandText, written } from "../core/format.js";
import { useRead } from "../core/reading.js";
import { useMemo } from "../vendor/hooks.js";
import { action, toast } from "./actions.js";
import { FormView, field, useForm } from "./form.js";
import { link, loaded, prose, when } from "./layout.js";
import { describeStep } from "./steps.js";
import { RunOutput } from "./text/run_output.js";
import { argumentList, exactText } from "./text/tool_call.js";

/** @type {(key: string, tone: "bad" | "warn", title: Child, detail: Child, buttons?: Child) => Child} */
export const trouble = (key, tone, title, detail, buttons) =>
  h(`li.trouble.${tone}`, { key }, h("div.what", h("h2", title), detail), h("div.tools", buttons));

/** @param {Child[]} text */
export const note = (...text) => h("p.faint", text);

/**
 * Draws the open requests that `isWanted` selects, oldest first, so that a new one moves no other.
 * @param {{isWanted: (approval: Api.Approval) => boolean}} props
 */
export function Approvals({ isWanted }) {
  const { data } = useRead(
    () => call("get", "/approvals", { limit: 1000 }),
    [],
    ({ kind }) => kind === "approval",
  );
  const shown = data?.items.filter(isWanted).toReversed() ?? [];
  const movedAt = useMemo(() => performance.now(), [shown.map(({ id }) => id).join()]);
  return shown.map((approval) =>
    h(approval.tool === "ask" ? Question : Request, { key: approval.id, approval, movedAt }),
  );
}

/**
 * Names the run that asks, as a link to it.
 * @param {{id: string}} props
 */
function Asker({ id }) {
  const { data: run } = useRead(() => call("get", "/tasks/{id}", { id }), []);
  const place = run?.job ? `the job ${run.job}` : run?.goal ? "a goal" : run?.origin === "chat" ? "a chat" : "a task";
  return link(["runs", id], run ? `Agent ${run.agent}, in ${place},` : "A run");
}

/** @param {{approval: Api.Approval, movedAt: number}} props */
function Request({ approval: { id, run, tool, rule, expires_at, arguments: given }, movedAt }) {
  const detail = [
    note(h(Asker, { id: run }), " needs your approval, as ", prose(rule), ". It expires ", when(expires_at), "."),
    argumentList(given),
  ];
  /** @param {"allow" | "deny"} verb */
  const respond = (verb) => () => call("post", `/approvals/{id}/${verb}`, { id }, ASKER);
  return trouble(id, "warn", ["May the agent call ", h("code", tool), "?"], detail, [
    action("Allow", respond("allow"), { done: "Allowed.", kind: "primary", movedAt }),
    action("Deny", respond("deny"), { done: "Denied.", movedAt }),
  ]);
}

/** @param {{approval: Api.Approval, movedAt: number}} props */
function Question({ approval: { id, run, expires_at, arguments: given }, movedAt }) {
  const { question, options = [] } = /** @type {{question: string, options?: string[]}} */ (given);
  /** @param {string} text */
  const answer = async (text) => {
    await call("post", "/approvals/{id}/answer", { id }, { ...ASKER, text });
    toast("Answered.");
  };
  const form = useForm(`answer ${id}`, {}, ({ text = "" }) => answer(text));
  const decline = () => call("post", "/approvals/{id}/deny", { id }, ASKER);
  return trouble(id, "warn", question, [
    note(h(Asker, { id: run }), " asks this. The question expires ", when(expires_at), "."),
    h(
      "div.tools.options",
      options?.map((option, index) => action(option, () => answer(`#${index + 1}`), { movedAt })),
    ),
    h(FormView, {
      form,
      fields: field(form, { key: "text", label: options?.length ? "Or another answer" : "Your answer" }),
      label: "Answer",
      buttons: action("Do not answer", decline, { done: "Left unanswered." }),
    }),
  ]);
}

/** @param {{id: string, showsOutput?: boolean}} props */
export function LostRun({ id, showsOutput = true }) {
  const read = useRead(
    () => call("get", "/tasks/{id}", { id }),
    [id],
    (event, run) => (event.kind === "run" && event.id === id) || (event.kind === "job" && event.name === run?.job),
  );
  const run = read.data;
  if (!run)
    return h(
      "li",
      loaded(read, () => null),
    );
  if (run.status !== "lost" || run.resolution) return null;

  const [isUncertain, step] = [run.reason === "uncertain_effect", run.steps.at(-1)];
  const cutStep = step && !step.result && step.kind !== "command" && describeStep(step);
  const hasPrinted = run.steps.some(
    (step) => step.kind === "command" || (step.kind === "tool" && step.name === "exec"),
  );
  const title = [
    link(["runs", id], `A run of ${run.job ?? run.origin}`),
    isUncertain ? " may or may not have taken effect" : " is lost",
  ];
  const detail = [
    note(when(run.ended_at), ": ", brief(run.error ?? "", 300)),
    cutStep && [h("h3", `It was cut off at: ${cutStep.verb}`), cutStep.input()],
    run.command && [h("h3", "Its command"), exactText(commandText(run.command))],
    run.job_change && jobChange(run.job_change),
    showsOutput &&
      hasPrinted && [h("h3", "Its output so far"), h(RunOutput, { id, name: run.job ?? id, isAside: true })],
  ];
  const ask = run.job_change ? "The job has changed since. Go on with the run as it was before that?" : "";
  /** @type {(label: string, resolution: Api.Resolution, done: string, ask?: string) => Child} */
  const resolve = (label, resolution, done, ask) =>
    action(label, () => call("post", "/tasks/{id}/resolve", { id }, { resolution }), { done, ask });
  return trouble(id, "bad", title, detail, [
    isUncertain && resolve("It happened", "happened", "It goes on from after that step."),
    run.reason !== "unrecoverable" &&
      resolve(isUncertain ? "It did not: do it" : "Go on with it", "not_happened", "It goes on from that step.", ask),
    resolve("Let it go", "abandoned", "It is closed."),
  ]);
}

/** @param {Api.JobChange} change */
function jobChange({ job, change, at, by, keys }) {
  const { run, prompt, say } = /** @type {Partial<Api.JobView>} */ (keys);
  const work = change !== "removed" && (run ?? prompt ?? say);
  return h(
    "div.notice.warn",
    h(
      "p",
      h("strong", "The job has changed since this run began. "),
      [link(["jobs", job]), ` was ${change === "added" ? "added anew" : change} by ${by} `, when(at), ". "],
      "Going on with the run does what the job did before that.",
    ),
    work && [h("h3", "The job now has"), exactText(Array.isArray(work) ? commandText(work) : written(work))],
  );
}
