// Sends what is written in a chat, which is a message for the agent or a command for Tend itself.

import { call, Problem } from "../../core/api.js";
import { moveDraft } from "../../core/drafts.js";
import { now } from "../../core/format.js";
import { observable } from "../../core/observable.js";
import { address, go } from "../../core/router.js";
import { sessionParts } from "../../parts/agents.js";

const UNUSED_CHAT_KEY = "tend.unused chat";
const NEW_COMMAND = /^\s*[/!](new|reset)(@\S+)?\s*$/i;

/** The replies to chat commands. They are kept here because no transcript stores them. */
export const commandReplies = observable(/** @type {{key: string, at: string, asked: string, text: string}[]} */ ([]));

/** @param {string} session */
export const chatDraftName = (session) => `chat ${session}`;

/**
 * Opens a conversation that has had no turn. The gateway learns of it with its first message. If the last such
 * conversation got none, no list shows it, and so its draft comes along.
 * @param {string} agent
 */
export function openNewChat(agent) {
  const [random = 0] = crypto.getRandomValues(new Uint32Array(1));
  const [session, unused] = [`${agent}/chat-${random.toString(36)}`, localStorage.getItem(UNUSED_CHAT_KEY)];
  if (unused) moveDraft(chatDraftName(unused), chatDraftName(session));
  localStorage.setItem(UNUSED_CHAT_KEY, session);
  go(address(["chat", session]));
}

/** @type {(key: string, text: string, files: Api.Attachment[]) => Promise<void>} */
export async function sendMessage(key, text, files) {
  const { agent, session } = sessionParts(key);
  await call("post", "/agents/{agent}/chat", { agent }, { text, session, files });
  if (localStorage.getItem(UNUSED_CHAT_KEY) === key) localStorage.removeItem(UNUSED_CHAT_KEY);
}

/** @type {(key: string, text: string) => Promise<string>} */
export async function runCommand(key, text) {
  const { agent, session } = sessionParts(key);
  return (await call("post", "/agents/{agent}/command", { agent }, { text, session })).text;
}

/** @type {Promise<unknown>} */
let lastSend = Promise.resolve();
let unfinishedSends = 0;
addEventListener("beforeunload", (event) => unfinishedSends > 0 && event.preventDefault());

/**
 * Sends a message or a command, after all that were sent before it.
 * @type {(key: string, text: string, files: Api.Attachment[]) => Promise<unknown>}
 */
export function send(key, text, files) {
  const sending = lastSend.then(() => sendNow(key, text, files)).finally(() => unfinishedSends--);
  unfinishedSends++;
  lastSend = sending.catch(() => {});
  return sending;
}

/** @type {(key: string, text: string, files: Api.Attachment[]) => Promise<unknown>} */
async function sendNow(key, text, files) {
  // In a channel, `/new` has to forget the conversation. Here there is room for another beside it.
  if (NEW_COMMAND.test(text)) return openNewChat(sessionParts(key).agent);
  if (files.length > 0 || !/^\s*[/!]/.test(text)) return sendMessage(key, text, files);
  try {
    const reply = { key, at: new Date(now()).toISOString(), asked: text, text: await runCommand(key, text) };
    commandReplies.set([...commandReplies.get(), reply]);
  } catch (error) {
    // An error about `text` means that the text only looked like a command, so it is sent as a message.
    if (Problem.of(error).key !== "text") throw error;
    await sendMessage(key, text, files);
  }
}
