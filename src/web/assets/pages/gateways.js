// The gateways page lists the gateways that share the database, and describes the one that serves this page.

import { h } from "../core/dom.js";
import { dotted, spaced } from "../core/format.js";
import { badge, card, facts, heading, prose, table, when } from "../parts/layout.js";

/** @param {Place} place */
export function GatewaysPage({ status }) {
  const { gateways, awaited_gateways, config_in_force } = status;
  const list = table(gateways, ({ id }) => id, {
    "Gateway.lead": ({ id, name }) => [h("strong", name), id === status.gateway && h("span.faint", " (this one)")],
    State: ({ state }) => badge(state),
    "Host.faint": ({ host, pid }) => dotted(host, `pid ${pid}`),
    "Version.faint": ({ version }) => version,
    "Started.faint": ({ started_at }) => when(started_at),
    "Notes.wide": ({ lease_until, config, state }) => [
      config && config_in_force && config !== config_in_force && h("p.caution", "Its config is not the one in force."),
      lease_until &&
        state !== "stopped" &&
        h("p.faint", "Its lease ends ", when(lease_until), " unless it is renewed."),
    ],
  });
  const missing = awaited_gateways.map((name) =>
    h("p.notice.warn", `Work is waiting for the gateway “${name}”, to which it is pinned, and which is not running.`),
  );
  return [
    heading("Gateways"),
    missing,
    gateways.length > 0 && h("section.card", { "aria-label": "All gateways" }, list),
    card(
      "This gateway",
      facts([
        ["Name", status.name],
        ["State", spaced(status.state)],
        ["Version", status.version],
        ["Started", when(status.started_at)],
        ["Database", status.database ?? "SQLite, which one gateway uses alone"],
        ["Config", status.config ? h("code", status.config) : "None"],
        ["Listens on", status.listen && h("code", status.listen)],
        ["Last restart", status.restart_error && prose(`Given up: ${status.restart_error}`)],
      ]),
    ),
  ];
}
