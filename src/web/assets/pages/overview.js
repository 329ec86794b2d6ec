// The home page shows what needs a person's attention, and then the state of everything else.

import { call } from "../api.js";
import { h } from "../dom.js";
import { compact, counted, dotted, money } from "../format.js";
import { action } from "../parts/actions.js";
import { attention } from "../parts/attention.js";
import { jobButtons, runButtons } from "../parts/buttons.js";
import { goalCard } from "../parts/goal.js";
import { card, empty, heading, link, prose, when } from "../parts/layout.js";
import { jobLines } from "../parts/timeline.js";
import { address } from "../view.js";

const JOBS_SHOWN = 8;
const DISABLED_SHOWN = 3;

/** @type {(title: string, figure: string, detail: string, href: string) => HTMLElement} */
const tile = (title, figure, detail, href) =>
  h("a.card.tile", { href }, h("span.faint", title), h("strong", figure), h("span.faint", detail));

/** @type {(status: Api.GatewayStatus, today: Api.Usage | undefined) => HTMLElement} */
function tiles({ jobs, runs, messages }, today) {
  const spent = dotted(counted(today?.calls ?? 0, "call"), today?.cost ? `${money(today.cost)} in cost` : null);
  return h(
    "div.tiles",
    tile("Jobs on duty", jobs.enabled.toLocaleString("en"), `${jobs.disabled} disabled`, "#/jobs"),
    tile("Running", String(runs.running), `${runs.queued + runs.waiting} queued`, "#/runs"),
    tile("To be sent", String(messages.pending), `${messages.failed + messages.unknown} unsettled`, "#/outbox"),
    tile("Tokens today", compact(today?.tokens ?? 0), spent, "#/spend"),
  );
}

/** @type {(key: string, ...parts: Child[]) => HTMLElement} */
const row = (key, ...parts) => h("li", { "data-key": key }, parts);

/** @param {Api.GatewayStatus} status */
function present({ running, next }) {
  const runs = running.map((run) =>
    row(
      run.id,
      link(["runs", run.id], run.job ?? run.origin),
      h("span.faint", "since ", when(run.started_at)),
      runButtons(run),
    ),
  );
  const slots = next.map(({ job, at }) => row(job, link(["jobs", job]), h("span.faint", when(at))));
  return h(
    "div.pair",
    card("Running now", runs.length ? h("ul.rows", runs) : empty("Nothing is running.")),
    card("Up next", slots.length ? h("ul.rows", slots) : empty("Nothing is due.")),
  );
}

/** @type {Page} */
export async function overview({ status }) {
  const [troubles, timeline, usage, disabled] = await Promise.all([
    attention(status),
    call("get", "/timeline", { all: true, limit: JOBS_SHOWN }),
    call("get", "/usage", { days: 1 }),
    status.jobs.disabled ? call("get", "/jobs", { disabled: true, limit: 50 }) : null,
  ]);
  const [count, [today]] = [status.troubles, usage.items];
  const switchedOff =
    disabled?.items.filter((job) => !status.failing_jobs.includes(job.name)).slice(0, DISABLED_SHOWN) ?? [];
  const pause = () =>
    action("Pause all work", () => call("post", "/pause", {}, {}), { ask: "Start no more unattended work?" });
  const title = count ? `${counted(count, "thing")} ${count === 1 ? "needs" : "need"} you` : "All is well";
  return () => [
    heading([h(`span.lamp.${count ? "bad" : "good"}`), title], !status.pause && pause()),
    count > 0 && h("section.card", { "data-key": "troubles", "aria-label": "What needs you" }, troubles()),
    switchedOff.length > 0 &&
      card(
        "Disabled",
        h(
          "ul.rows",
          switchedOff.map((job) => row(job.name, link(["jobs", job.name]), h("div.tools", jobButtons(job)))),
        ),
        h("a", { href: address(["jobs"], { disabled: "true" }) }, "All disabled jobs"),
      ),
    status.config_warnings.length > 0 &&
      card(
        "Warnings about the config",
        h(
          "ul.rows",
          status.config_warnings.slice(0, 10).map((text) => h("li", h("span", prose(text)))),
        ),
      ),
    tiles(status, today),
    card(
      "Timeline",
      timeline.items.length
        ? jobLines(timeline)
        : empty("There is no job yet. ", link(["jobs", "new", "job"], "Add one"), "."),
      timeline.next && link(["jobs"], "All jobs"),
    ),
    status.goals.filter(({ id }) => !status.stuck_goals.some((stuck) => stuck.id === id)).map((goal) => goalCard(goal)),
    present(status),
  ];
}
