// The heartbeat page shows each agent's last tick, and the scratch (the checklist) that its heartbeat works through.

import { call, Problem } from "../api.js";
import { fill, find, h } from "../dom.js";
import { brief, spaced } from "../format.js";
import { action, toast } from "../parts/actions.js";
import { field, form, submit } from "../parts/form.js";
import { badge, block, card, choice, facts, heading, link, prose, when } from "../parts/layout.js";
import { read } from "../view.js";

/** @type {(agent: string, scratch: Api.Scratch) => HTMLElement} */
function editor(agent, { text, revision }) {
  let seen = revision;
  /** @type {(values: Record<string, string>, element: HTMLFormElement) => Promise<void>} */
  const save = async ({ text = "" }, element) => {
    try {
      seen = (await call("put", "/agents/{agent}/scratch", { agent }, { text, revision: seen })).revision;
    } catch (error) {
      if (Problem.of(error).code !== "conflict") throw error;
      const theirs = await call("get", "/agents/{agent}/scratch", { agent });
      seen = theirs.revision;
      fill(find(".theirs", element), [h("h3", "It now reads"), block(theirs.text)]);
      const hint = "Take from it what you want to keep, and save again.";
      throw new Problem({ code: "conflict", message: "the scratch was changed while you typed", hint, key: "text" });
    }
    fill(find(".theirs", element), null);
    element.dataset.version = String(seen);
    toast("The scratch is saved.");
    await read();
  };
  const hint =
    "The agent goes through this at each tick, and may rewrite it. While it is empty, a tick calls no model.";
  const fields = [field({ key: "text", label: "Checklist", hint, value: text, lines: 12 }), h("div.theirs")];
  const element = form("form.padded", save, fields, submit("Save"));
  Object.assign(element.dataset, { key: agent, version: revision });
  return element;
}

/** @type {Page} */
export async function heartbeat({ query }) {
  const agents = (await call("get", "/agents")).items;
  const usual = agents.find(({ heartbeat }) => heartbeat)?.name ?? "main";
  const agent = query.get("agent") ?? usual;
  const name = agents.find(({ name }) => name === agent)?.heartbeat;
  const [scratch, last, job] = await Promise.all([
    call("get", "/agents/{agent}/scratch", { agent }),
    call("get", "/agents/{agent}/heartbeat", { agent }),
    name ? call("get", "/jobs/{name}", { name }) : null,
  ]);
  const others = Object.fromEntries(agents.map(({ name }) => [name, name === usual ? "" : name]));
  const unset = `None. Set \`every\` under [agents.${agent}.heartbeat] in the config.`;
  return () => [
    heading(
      "Heartbeat",
      agents.length > 1 && choice("agent", others),
      action("Wake now", () => call("post", "/agents/{agent}/wake", { agent }, {}), { done: `${agent} is woken.` }),
    ),
    card(
      `Agent ${agent}`,
      facts([
        ["Schedule", job ? link(["jobs", job.name], `every ${job.every}`) : prose(unset)],
        ["Next tick", job && when(job.next_at)],
        ["Last tick", last && [badge(last.status), " ", link(["runs", last.id], when(last.ended_at))]],
        ["Outcome", last && brief(last.error ?? (last.reason ? spaced(last.reason) : (last.output ?? "")), 400)],
      ]),
    ),
    card("Scratch", editor(agent, scratch)),
  ];
}
