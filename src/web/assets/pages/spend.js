// The spend page shows model usage and cost: against today's budgets, as a daily chart, and by what used it.

import { call } from "../core/api.js";
import { h } from "../core/dom.js";
import { brief, compact, counted, dotted, money } from "../core/format.js";
import { useRead } from "../core/reading.js";
import { card, choice, empty, heading, link, meter, table, unready } from "../parts/layout.js";

const DAY_MS = 86_400_000;
const MAX_DAYS = 366;
const ROWS_SHOWN = 50;
const DATE = new Intl.DateTimeFormat(undefined, { day: "numeric", month: "short", timeZone: "UTC" });
/** @type {Record<string, string>} The rows that stand for no job. */
const OTHER_WORK = { "(chat)": "Chats", "(no job)": "Other work" };

/** @type {(usage: Api.Usage[], days: number, today: string, isCost: boolean) => Child} */
function chart(usage, days, today, isCost) {
  const [byDay, show] = [new Map(usage.map((day) => [day.name, day])), isCost ? money : compact];
  const dates = Array.from({ length: days }, (_, index) => new Date(Date.parse(today) - (days - 1 - index) * DAY_MS));
  const amount = (/** @type {Api.Usage | undefined} */ day) => (isCost ? day?.cost : day?.tokens) ?? 0;
  const most = Math.max(0, ...usage.map(amount));
  if (most === 0) {
    return empty(isCost && usage.length ? "No model that was called has a price." : "No model has been called.");
  }
  const bars = dates.map((date) => {
    const day = byDay.get(date.toISOString().slice(0, 10));
    const title = dotted(
      DATE.format(date),
      `${show(amount(day))}${isCost ? "" : " tokens"}`,
      counted(day?.calls ?? 0, "call"),
    );
    const bar = day && h("i.good", { style: `height: ${(100 * amount(day)) / most}%` });
    return h("li", { title }, h("span.hidden", title), bar);
  });
  const labels = [dates[0], dates[days >> 1], dates.at(-1)].map((date) => h("span", DATE.format(date)));
  const levels = [most, most / 2, 0].map((level) => h("span", show(level)));
  return h(
    "figure.chart",
    h("div.scale", { "aria-hidden": "true" }, levels),
    h("ol.bars", bars),
    h("div.days", { "aria-hidden": "true" }, labels),
  );
}

/** @param {Api.BudgetUsage} usage */
function budget({ agent, limit, used, chat }) {
  const whose = `${agent ? `Agent ${agent}` : "The gateway"}${chat ? "" : ", without chats"}`;
  return [
    limit.tokens ? meter(`${whose}: tokens`, used.tokens, limit.tokens, compact) : null,
    limit.cost ? meter(`${whose}: cost`, used.cost, limit.cost, money) : null,
  ];
}

/** @type {(title: string, rows: Api.Usage[], name: (row: Api.Usage) => Child) => Child} */
const shares = (title, rows, name) =>
  rows.length > 0 &&
  card(
    title,
    table(rows, ({ name }) => name, {
      "Name.lead.wide": name,
      "Calls.number": ({ calls }) => compact(calls),
      "In.number": ({ input }) => compact(input),
      "Cached.number": ({ cached }) => compact(cached),
      "Out.number": ({ output }) => compact(output),
      "Cost.number": ({ cost }) => (cost === null ? "–" : money(cost)),
    }),
  );

/** @param {number} days */
async function read(days) {
  /** @param {Named<"get", "/usage">["by"]} by */
  const usage = (by) => call("get", "/usage", { by, days, limit: by === "day" ? days : ROWS_SHOWN });
  const [daily, jobs, models, agents, budgets] = await Promise.all([
    usage("day"),
    usage("job"),
    usage("model"),
    usage("agent"),
    call("get", "/budgets"),
  ]);
  return { days, daily: daily.items, jobs, models: models.items, agents: agents.items, budgets: budgets.items };
}

/** @param {Place} place */
export function SpendPage({ query, status }) {
  const asked = Math.min(Math.max(Math.round(Number(query.get("days"))) || 1, 1), MAX_DAYS);
  const { data, problem } = useRead(
    () => read(asked),
    [asked],
    (event) => event.kind === "run" && event.status !== "queued" && event.status !== "running",
    { isList: true },
  );
  if (!data) return unready(problem);
  const { days, daily, jobs, models, agents, budgets } = data;
  const sum = (/** @type {"tokens" | "cost" | "calls"} */ key) => daily.reduce((sum, day) => sum + (day[key] ?? 0), 0);
  /** @type {(figure: string, label: string) => Child} */
  const total = (figure, label) => h("div.card.tile", h("p", h("strong", figure), " ", h("span", label)));
  const period = days === 1 ? "today" : `in ${days} days`;
  const meters = budgets.flatMap(budget).filter(Boolean);
  return [
    heading("Spend", choice("Period", "days", { Today: "", Week: "7", Month: "30", Quarter: "90" })),
    h(
      "div.tiles.totals",
      total(compact(sum("tokens")), `tokens ${period}`),
      total(daily.some(({ cost }) => cost !== null) ? money(sum("cost")) : "–", "in cost"),
      total(sum("calls").toLocaleString("en"), "calls to models"),
    ),
    days > 1 &&
      card(
        "Each day",
        chart(daily, days, status.today, query.has("cost")),
        choice("Unit", "cost", { Tokens: "", Cost: "true" }),
      ),
    meters.length > 0 && card("Today's budgets", h("div.meters.padded", meters)),
    days === 1 && daily.length === 0 && h("div.card", empty("No model has been called today.")),
    shares(
      jobs.next ? "By job, for those that used most" : "By job",
      jobs.items.filter(({ objective }) => !objective),
      ({ name }) => (Object.hasOwn(OTHER_WORK, name) ? OTHER_WORK[name] : link(["jobs", name])),
    ),
    shares(
      "By goal",
      jobs.items.filter(({ objective }) => objective),
      ({ name, objective }) => link(["goals", name], brief(objective ?? "", 120)),
    ),
    shares("By model", models, ({ name }) => name),
    agents.length > 1 && shares("By agent", agents, ({ name }) => name),
  ];
}
