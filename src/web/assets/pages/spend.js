// The spend page shows model usage and cost: as a daily chart, against the budgets, and broken down by who used it.

import { call } from "../api.js";
import { h } from "../dom.js";
import { compact, counted, dotted, money } from "../format.js";
import { card, choice, empty, heading, meter, table } from "../parts/layout.js";

const DAY_MS = 86_400_000;
const ROWS_SHOWN = 20;
const DATE = new Intl.DateTimeFormat(undefined, { day: "numeric", month: "short", timeZone: "UTC" });

/** @type {(usage: Api.Usage[], days: number, today: string, isCost: boolean) => HTMLElement} */
function chart(usage, days, today, isCost) {
  const [byDay, show] = [new Map(usage.map((day) => [day.name, day])), isCost ? money : compact];
  const dates = Array.from({ length: days }, (_, index) => new Date(Date.parse(today) - (days - 1 - index) * DAY_MS));
  const amount = (/** @type {Api.Usage | undefined} */ day) => (isCost ? day?.cost : day?.tokens) ?? 0;
  const most = Math.max(0, ...usage.map(amount));
  if (most === 0)
    return empty(isCost && usage.length ? "No model that was called has a price." : "No model has been called.");
  const bars = dates.map((date) => {
    const day = byDay.get(date.toISOString().slice(0, 10));
    const title = dotted(
      DATE.format(date),
      `${show(amount(day))}${isCost ? "" : " tokens"}`,
      counted(day?.calls ?? 0, "call"),
    );
    return h("li", { title, "aria-label": title }, day && h("i", { style: `height: ${(100 * amount(day)) / most}%` }));
  });
  const labels = [dates[0], dates[days >> 1], dates.at(-1)].map((date) => h("span", DATE.format(date)));
  return h(
    "figure.chart",
    h(
      "div.scale",
      { "aria-hidden": "true" },
      [most, most / 2, 0].map((level) => h("span", show(level))),
    ),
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

/** @type {Page} */
export async function spend({ query, status }) {
  const [days, isCost] = [Math.min(Number(query.get("days")) || 30, 366), query.has("cost")];
  const by = /** @type {"job" | "agent" | "model"} */ (query.get("by") ?? "job");
  const [{ items: daily }, shares, budgets] = await Promise.all([
    call("get", "/usage", { by: "day", days, limit: days }),
    call("get", "/usage", { by, days, limit: ROWS_SHOWN }),
    call("get", "/budgets"),
  ]);
  const sum = (/** @type {"tokens" | "cost"} */ key) => daily.reduce((sum, day) => sum + (day[key] ?? 0), 0);
  const total = dotted(`${compact(sum("tokens"))} tokens`, sum("cost") > 0 && `${money(sum("cost"))} in cost`);
  const rows = () =>
    table(shares.items, ({ name }) => name, {
      "Name.wide": ({ name }) => h("strong", name),
      "Calls.number": ({ calls }) => compact(calls),
      "In.number": ({ input }) => compact(input),
      "Cached.number": ({ cached }) => compact(cached),
      "Out.number": ({ output }) => compact(output),
      "Cost.number": ({ cost }) => (cost === null ? "–" : money(cost)),
    });
  return () => [
    heading("Spend", choice("days", { Week: "7", Month: "", Quarter: "90" })),
    card(
      `${days} days: ${total}`,
      chart(daily, days, status.today, isCost),
      choice("cost", { Tokens: "", Cost: "true" }),
    ),
    card("Today's budgets", h("div.meters.padded", budgets.items.map(budget))),
    card(
      shares.next ? `The ${ROWS_SHOWN} that used most` : "Who used it",
      shares.items.length ? rows() : empty("Nobody yet."),
      choice("by", { Job: "", Agent: "agent", Model: "model" }),
    ),
  ];
}
