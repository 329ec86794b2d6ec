// The head of a conversation: its title, its agent or its goal, and the buttons that rename and delete it.

import { absent, call } from "../../core/api.js";
import { h } from "../../core/dom.js";
import { brief, capital, counted, dotted } from "../../core/format.js";
import { address, go } from "../../core/router.js";
import { action } from "../../parts/actions.js";
import { sessionParts } from "../../parts/agents.js";
import { goalButtons, isElsewhere, ring, stateOf } from "../../parts/goal.js";
import { icon } from "../../parts/icons.js";
import { badge, link, prose } from "../../parts/layout.js";
import { openNewChat } from "./sending.js";

/** @type {(agent: Api.AgentView | undefined, goal: Api.GoalView | undefined) => Child} */
function doing(agent, goal) {
  if (!goal)
    return dotted(agent && `Agent ${agent.name}`, agent?.acp ? "an outside agent" : (agent?.model ?? "no model"));
  const objective = link(["goals", goal.id], brief(goal.objective, 60));
  return [badge(stateOf(goal)), " ", objective, " · ", prose(capital(goal.execution.reason))];
}

/** @type {(conversation: Api.Conversation) => Child} */
function editButtons({ session: { session: key, turns }, title }) {
  const { agent, session } = sessionParts(key);
  const rename = async () => {
    const typed = prompt("The conversation's title", title);
    if (typed !== null) await call("put", "/conversations/{session}/title", { session: key }, { title: typed });
  };
  const forget = async () => {
    await call("post", "/agents/{agent}/reset", { agent }, { session }).catch(absent);
    go(address(["chat", `${agent}/main`]));
  };
  const ask = `Delete this conversation? The agent forgets its ${counted(turns, "turn")}, and that cannot be undone.`;
  return [action("Rename", rename, { kind: "quiet" }), action("Delete", forget, { kind: "quiet", ask })];
}

/** @type {(agents: Api.AgentView[], current: string) => Child} */
const agentPicker = (agents, current) =>
  agents.length > 1 &&
  h(
    "select",
    { "aria-label": "Agent", value: current },
    { onInput: (/** @type {FieldEvent} */ { currentTarget }) => openNewChat(currentTarget.value) },
    agents.map(({ name }) => h("option", name)),
  );

/** @type {(conversation: Api.Conversation, agents: Api.AgentView[], goal: Api.GoalView | undefined) => Child} */
export function chatHeader(conversation, agents, goal) {
  const key = conversation.session.session;
  const { agent: name, session } = sessionParts(key);
  const isNew = conversation.turns.length === 0 && conversation.title === session;
  const agent = agents.find((agent) => agent.name === name);
  return h(
    "header",
    h("a.button.quiet.back", { href: "#/chat/all", "aria-label": "All conversations" }, icon("back")),
    ring(capital([...name][0] ?? ""), goal),
    h("div.what", h("h1", isNew ? "New chat" : conversation.title), h("p.faint", doing(agent, goal))),
    h(
      "div.tools",
      goal && goalButtons(goal, !isElsewhere(key)),
      isNew ? agentPicker(agents, name) : conversation.turns.length > 0 && editButtons(conversation),
    ),
  );
}
