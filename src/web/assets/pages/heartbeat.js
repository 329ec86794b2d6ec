// The heartbeat page shows an agent's ticks, and the scratch (the checklist) that its heartbeat works through.

import { absent, call } from "../core/api.js";
import { h } from "../core/dom.js";
import { useRead } from "../core/reading.js";
import { action, toast } from "../parts/actions.js";
import { agentChoice, useAgents } from "../parts/agents.js";
import { FormView, field, useForm } from "../parts/form.js";
import { card, empty, facts, heading, link, loaded, pager, prose, unready, when } from "../parts/layout.js";
import { runTable } from "../parts/lists.js";
import { reportRun } from "../parts/started_run.js";
import { loneLine } from "../parts/timeline.js";

const A_PAGE = 15;

/** @param {{agent: string, scratch: Api.Scratch}} props */
function ScratchForm({ agent, scratch: { text, revision } }) {
  const form = useForm(`scratch ${agent}`, { text }, async ({ text = "" }) => {
    await call("put", "/agents/{agent}/scratch", { agent }, { text, revision });
    toast("The scratch is saved.");
  });
  const hint =
    "The agent goes through this at each tick, and may rewrite it. While it is empty, a tick calls no model.";
  const fields = field(form, { key: "text", label: "Checklist", hint, lines: 8 });
  return h(FormView, { form, fields, label: "Save", kind: "padded", labelOf: () => "The checklist" });
}

/** @param {{agent: string, cursor: string | null}} props */
function Heartbeat({ agent, cursor }) {
  const name = `heartbeat:${agent}`;
  const scratch = useRead(
    () => call("get", "/agents/{agent}/scratch", { agent }),
    [],
    (event) => event.kind === "scratch" && event.agent === agent,
  );
  const history = useRead(
    // An agent without a heartbeat has no such job, and has no history until it has been woken.
    () =>
      Promise.all([
        call("get", "/timeline", { job: name }).catch(absent),
        call("get", "/jobs/{name}/runs", { name, cursor, brief: true, limit: A_PAGE }).catch(absent),
      ]),
    [cursor],
    (event) => (event.kind === "run" && event.job === name) || (event.kind === "job" && event.name === name),
  );
  const unset = `None. Set \`every\` under [agents.${agent}.heartbeat] in the config.`;
  const schedule = loaded(history, ([timeline]) => {
    const job = timeline?.items[0]?.job;
    return [
      facts([
        ["Schedule", job ? link(["jobs", name], job.schedule) : prose(unset)],
        ["Next tick", when(job?.next_at)],
        ["Alerts go to", job && (job.route ?? "nobody")],
      ]),
      timeline && loneLine(timeline),
    ];
  });
  return [
    card(`Agent ${agent}`, schedule),
    card(
      "Scratch",
      loaded(scratch, (scratch) => h(ScratchForm, { agent, scratch })),
    ),
    card(
      "History",
      loaded(history, ([, runs]) =>
        runs?.items.length ? runTable(runs.items, true) : empty("It has not ticked yet."),
      ),
    ),
    pager(history.data?.[1] ?? undefined),
  ];
}

/** @param {Place} place */
export function HeartbeatPage({ query }) {
  const { data: agents, problem } = useAgents();
  if (!agents) return unready(problem);
  const usual = agents.find(({ heartbeat }) => heartbeat)?.name ?? "main";
  const agent = query.get("agent") ?? usual;
  const wake = () => reportRun(call("post", "/agents/{agent}/wake", { agent }, {}));
  return [
    heading("Heartbeat", agentChoice(agents, usual), action("Wake now", wake)),
    h(Heartbeat, { key: agent, agent, cursor: query.get("cursor") }),
  ];
}
