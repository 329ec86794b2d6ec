// Reads the agents of the config, and lets a page choose among them.

import { call } from "../core/api.js";
import { useRead } from "../core/reading.js";
import { choice } from "./layout.js";

export const useAgents = () => useRead(async () => (await call("get", "/agents")).items, []);

/** @type {(agents: Api.AgentView[], usual: string) => Child} */
export const agentChoice = (agents, usual) =>
  agents.length > 1 &&
  choice("Agent", "agent", Object.fromEntries(agents.map(({ name }) => [name, name === usual ? "" : name])));

/**
 * Splits the key of a session into its agent and its name, which may itself contain a slash.
 * @param {string} key
 */
export function sessionParts(key) {
  const [, agent = "main", session = key] = /^([^/:]+)\/(.+)$/.exec(key) ?? [];
  return { agent, session };
}
