// The home page shows what needs a person's attention, and then the state of everything else.

import { call } from "../core/api.js";
import { h } from "../core/dom.js";
import { compact, counted, dotted, money } from "../core/format.js";
import { useRead } from "../core/reading.js";
import { action } from "../parts/actions.js";
import { attention } from "../parts/attention.js";
import { runButtons } from "../parts/buttons.js";
import { goalCard } from "../parts/goal.js";
import { card, empty, heading, link, loaded, prose, unreadCount, when } from "../parts/layout.js";
import { originName } from "../parts/lists.js";
import { jobLines, useTimeline } from "../parts/timeline.js";

const JOBS_SHOWN = 8;
const WARNINGS_SHOWN = 10;

/**
 * Draws a count as a link to the rows that it counts.
 * @type {(count: number, label: string, href: string, shown?: string) => Child}
 */
const counter = (count, label, href, shown = count.toLocaleString("en")) =>
  h("a", { href, "data-count": count }, h("strong", shown), " ", h("span", label));

/** @param {{status: Api.GatewayStatus}} props */
function Tiles({ status }) {
  const { jobs, runs, messages } = status;
  const { data: usage } = useRead(
    () => call("get", "/usage", { days: 1 }),
    [],
    (event) => event.kind === "run" && event.status !== "queued" && event.status !== "running",
    { isList: true },
  );
  const today = usage?.items[0];
  const spent = dotted(counted(today?.calls ?? 0, "call"), today?.cost ? `${money(today.cost)} in cost` : null);
  return h(
    "div.tiles",
    h(
      "div.card.tile",
      counter(jobs.enabled, "jobs on duty", "#/jobs?group=enabled"),
      counter(jobs.disabled, "disabled", "#/jobs?group=disabled"),
    ),
    h(
      "div.card.tile",
      counter(runs.running, "running", "#/runs?outcome=running&all=true"),
      counter(runs.queued + runs.waiting, "waiting", "#/runs?outcome=pending&all=true"),
    ),
    h(
      "div.card.tile",
      counter(messages.unread ?? 0, "unread", "#/inbox?unread=true", unreadCount(status)),
      h(
        "div",
        counter(messages.pending, "unsent", "#/outbox?show=waiting"),
        counter(messages.failed + messages.unknown, "unsettled", "#/outbox?show=unsettled"),
      ),
    ),
    h(
      "div.card.tile",
      h("a", { href: "#/spend" }, h("strong", compact(today?.tokens ?? 0)), " ", h("span", "tokens today")),
      h("p", spent),
    ),
  );
}

function Timeline() {
  const read = useTimeline({ all: true, limit: JOBS_SHOWN });
  const none = () => empty("There is no job yet. ", link(["jobs", "new", "job"], "Add one"), ".");
  const lines = loaded(read, (timeline) => (timeline.items.length ? jobLines(timeline) : none()));
  return card("Timeline", lines, read.data?.next && link(["jobs"], "All jobs"));
}

/** @param {Api.GatewayStatus} status */
function present({ running, next }) {
  const runs = running.map((run) =>
    h(
      "li",
      { key: run.id },
      link(["runs", run.id], run.job ?? originName(run.origin)),
      h("span.faint", "started ", when(run.started_at)),
      runButtons(run),
    ),
  );
  const slots = next.map(({ job, at }) => h("li", { key: job }, link(["jobs", job]), h("span.faint", when(at))));
  return h(
    "div.pair",
    card("Running now", runs.length ? h("ul.rows", runs) : empty("Nothing is running.")),
    card("Up next", slots.length ? h("ul.rows", slots) : empty("Nothing is due.")),
  );
}

/** @param {Place} place */
export function OverviewPage({ status }) {
  const count = status.troubles;
  const pause = () => call("post", "/pause", {}, {});
  const title = count ? `${counted(count, "thing")} ${count === 1 ? "needs" : "need"} you` : "All is well";
  const warnings = status.config_warnings.slice(0, WARNINGS_SHOWN).map((text) => h("li", h("span", prose(text))));
  const goals = status.goals.filter(({ id }) => !status.stuck_goals.some((stuck) => stuck.id === id));
  return [
    heading(
      [h(`span.lamp.${count ? "bad" : "good"}`), title],
      !status.pause && action("Pause all work", pause, { ask: "Start no more unattended work?" }),
    ),
    count > 0 && h("section.card", { "aria-label": "What needs you" }, attention(status)),
    warnings.length > 0 && card("Warnings about the config", h("ul.rows", warnings)),
    h(Tiles, { status }),
    h(Timeline, {}),
    goals.map((goal) => goalCard(goal)),
    present(status),
  ];
}
