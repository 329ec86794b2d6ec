// The page of one run: what it printed or answered, why it went as it did, and everything that was recorded about it.

import { absent, call } from "../../core/api.js";
import { h } from "../../core/dom.js";
import { capital, commandText, dotted, exact, money, spaced, took } from "../../core/format.js";
import { useRead } from "../../core/reading.js";
import { CopyButton } from "../../parts/actions.js";
import { runButtons, runNowButton } from "../../parts/buttons.js";
import { Approvals, LostRun } from "../../parts/decisions.js";
import { card, facts, heading, link, prose, tone, trail, unready, why } from "../../parts/layout.js";
import { attemptTable, messageTable, originName, receiptTable, runBadges } from "../../parts/lists.js";
import { stepList } from "../../parts/steps.js";
import { block } from "../../parts/text/log.js";
import { markdown } from "../../parts/text/markdown.js";
import { RunOutput } from "../../parts/text/run_output.js";
import { argumentList, describeCall, exactText } from "../../parts/text/tool_call.js";

/** A step begins and ends without an event. */
const POLL_RUNNING_MS = 3000;

/** @param {Api.RunDetail} run */
const about = (run) =>
  facts([
    ["Id", h("code", run.id)],
    ["Origin", dotted(originName(run.origin), run.asked_by && `asked by ${run.asked_by}`)],
    ["Given variables", run.env?.join(", ")],
    ["Job", run.job && link(["jobs", run.job])],
    ["Goal", run.goal && link(["goals", run.goal])],
    ["Conversation", run.session && link(["chat", run.session])],
    ["Part of", run.parent && link(["runs", run.parent])],
    ["Goes on in", run.continued_by && link(["runs", run.continued_by])],
    ["Reason", run.reason && spaced(run.reason)],
    ["Due", run.due_at && exact(run.due_at)],
    ["Started", run.started_at && exact(run.started_at)],
    ["Took", took(run)],
    ["Spent", run.tokens > 0 && dotted(`${run.tokens.toLocaleString("en")} tokens`, run.cost ? money(run.cost) : null)],
  ]);

/** @type {(title: string, command: Api.ResolvedCommand | null) => Child} */
function heldCommand(title, command) {
  if (!command) return null;
  const variables = command.env.map(({ name, value, secret_from, error }) =>
    h("p", h("code", `${name}=${value ?? `(a secret from ${secret_from})`}`), error && h("span.error", ` ${error}`)),
  );
  return [
    h("h3", title),
    exactText(commandText(command.arguments)),
    h("p.faint", "In ", h("code", command.cwd)),
    variables,
  ];
}

/** @type {(held: Api.HeldBack, run: Api.RunDetail) => Child} */
function heldBack({ gate, command, calls, text, session, warnings }, { route, ended_at }) {
  const isEmpty = !gate && !command && calls.length === 0 && !text;
  return h(
    "div.padded.stack",
    warnings.map((warning) => h("p.caution", prose(capital(warning)))),
    heldCommand("Its gate would run", gate),
    heldCommand("It would run", command),
    calls.map((call) => [h("h3", `It would call: ${describeCall(call.tool, {})[0]}`), argumentList(call.arguments)]),
    text && [h("h3", session ? `It would tell ${session}` : `It would send to ${route ?? "nobody"}`), markdown(text)],
    isEmpty && h("p.faint", ended_at ? "It would do nothing." : "Nothing so far."),
  );
}

/** @param {Api.RunDetail} run */
function results(run) {
  const { id, job, agent, output, steps, error, status, summary = "", held_back } = run;
  // A command that has just been claimed has no step yet. A call to a job with `expect` never has one.
  const isCommand =
    steps.some(({ kind }) => kind === "command") ||
    (status === "running" && !agent) ||
    (run.origin === "hook" && !run.input);
  const prints = (/** @type {Api.Step} */ step) =>
    step.kind === "gate" || step.kind === "check" || (step.kind === "tool" && step.name === "exec");
  // The log has all of a command's output, and so all that its error quotes.
  const failure = error && status !== "lost" && (isCommand || status === "skipped" ? summary : error);
  return [
    failure && h(`p.notice.${tone(status)}.said`, capital(failure)),
    held_back && card("What it held back", heldBack(held_back, run)),
    output?.trim() &&
      !isCommand &&
      !held_back &&
      card(agent ? "Answer" : "Result", h("div.padded", markdown(output)), h(CopyButton, { text: output, what: "it" })),
    (isCommand || steps.some(prints)) &&
      !held_back &&
      card("Output", h(RunOutput, { id, name: `${job ?? "run"}-${id}` })),
  ];
}

/** @param {string} id */
async function read(id) {
  const run = await call("get", "/tasks/{id}", { id });
  const [explanation, job] = await Promise.all([
    call("get", "/why/{subject}", { subject: run.id }),
    run.job && run.ended_at ? call("get", "/jobs/{name}", { name: run.job }).catch(absent) : null,
  ]);
  return { run, explanation, job };
}

/** @type {(event: Api.StreamEvent, run: Api.RunDetail) => boolean} */
function concerns(event, run) {
  if (event.kind === "run") return event.id === run.id;
  if (event.kind === "message") return run.messages.some(({ id }) => id === event.id);
  return (event.kind === "tool" || event.kind === "trouble" || event.kind === "approval") && event.run === run.id;
}

/** @param {Place} place */
export function RunPage({ names: [name = ""] }) {
  const { data, problem } = useRead(
    () => read(name),
    [],
    (event, data) => (data ? concerns(event, data.run) : event.kind === "run" && event.id === name),
    { pollMs: (data) => (data?.run.status === "running" ? POLL_RUNNING_MS : null) },
  );
  if (!data) return unready(problem);
  const { run, explanation, job } = data;
  const { id, input, steps, attempts, messages } = run;
  const isLost = run.status === "lost" && !run.resolution;
  return [
    heading(
      trail("runs", run.job ?? originName(run.origin), runBadges(run)),
      runButtons(run),
      job && !run.can_replay && !isLost && runNowButton(job, run.dry_run ? "Run it for real" : "Run the job again"),
    ),
    isLost && h("ul.card.troubles", h(LostRun, { id, showsOutput: false })),
    run.waits_for === "approval" && h("ul.card.troubles", h(Approvals, { isWanted: (request) => request.run === id })),
    results(run),
    h("div.pair", why(explanation), card("About", about(run))),
    input && card(`Input from ${input.source}`, h("div.padded", block(input.text))),
    steps.length > 0 && card("Steps", stepList(run)),
    attempts.length > 0 && card("Attempts", attemptTable(attempts)),
    messages.length > 0 && card("Messages and receipts", [messageTable(messages), receiptTable(messages)]),
  ];
}
