// The memory pages list and search an agent's notes, and show or edit one of them.

import { call } from "../core/api.js";
import { h } from "../core/dom.js";
import { hasDraft } from "../core/drafts.js";
import { useRead, useSettled } from "../core/reading.js";
import { address, go, replace, varied } from "../core/router.js";
import { action, toast } from "../parts/actions.js";
import { agentChoice, useAgents } from "../parts/agents.js";
import { FormView, field, useForm } from "../parts/form.js";
import {
  badge,
  card,
  choice,
  empty,
  filterBox,
  heading,
  link,
  linkButton,
  loaded,
  trail,
  unready,
  when,
} from "../parts/layout.js";
import { markdown } from "../parts/text/markdown.js";

const KINDS = { Everything: "", Notes: "notes", Chats: "chats", Results: "results" };
/** An editor or a command can change a note without the gateway knowing. */
const POLL_NOTE_MS = 30_000;

/** @type {(agent: string, path: string) => string} */
const draftName = (agent, path) => `note ${agent} ${path}`;

/**
 * Returns whether an event is a step of a turn, which may have written a note.
 * @param {Api.StreamEvent} event
 */
const mayHaveWritten = (event) => event.kind === "tool" || (event.kind === "run" && Boolean(event.session));

/** @type {(agent: string, hit: Api.Hit) => Child} */
function sourceOf(agent, { kind, source, run }) {
  if (kind === "notes") return link(["memory", agent, source]);
  if (kind === "chats") return link(["chat", source.replace(/^session /, "")], "A conversation");
  return run ? link(["runs", run], `A result of ${source}`) : source;
}

/** @param {{agent: string, search: string, kind: string | null}} props */
function Hits({ agent, search, kind }) {
  const asked = { query: search, in: /** @type {Api.Kind | null} */ (kind) };
  const read = useRead(() => call("post", "/agents/{agent}/recall", { agent }, asked), [agent, search, kind]);
  /** @param {Api.Hit} hit */
  const item = (hit) =>
    h(
      "li.stack",
      h("p.links", sourceOf(agent, hit), h("span.faint", when(hit.at)), hit.untrusted && badge("untrusted")),
      markdown(hit.text),
    );
  return card(
    "Found",
    loaded(read, ({ hits, has_more, skipped }) => [
      hits.length ? h("ul.hits", hits.map(item)) : empty("Nothing was found. Only whole words match."),
      has_more && h("p.padded.faint", "These are the best matches. Add a word to narrow them down."),
      skipped.length > 0 && h("p.padded.caution", `Not searched: ${skipped.join(", ")}`),
    ]),
  );
}

/** @param {{agent: string}} props */
function Notes({ agent }) {
  const read = useRead(() => call("get", "/agents/{agent}/notes", { agent }), [], mayHaveWritten, { isList: true });
  const form = useForm(`new note ${agent}`, {}, async ({ path = "" }) => {
    const { path: checked } = await call("get", "/agents/{agent}/note", { agent, path: path.trim() || "MEMORY.md" });
    go(address(["memory", agent, checked], { edit: "true" }));
  });
  /** @type {(inPrompt: boolean, none: string) => Child} */
  const list = (inPrompt, none) =>
    loaded(read, ({ items }) => {
      const rows = items
        .filter(({ in_prompt }) => in_prompt === inPrompt)
        .map(({ path, changed_at }) =>
          h(
            "li",
            { key: path },
            link(["memory", agent, path]),
            hasDraft(draftName(agent, path)) && badge("draft"),
            h("span.faint", when(changed_at)),
          ),
        );
      return rows.length ? h("ul.rows", rows) : empty(none);
    });
  const path = field(form, { key: "path", label: "Its name", placeholder: "MEMORY.md", isCode: true });
  return h(
    "div.pair",
    h(
      "div.stack.loose",
      card("Read at every turn", list(true, "The agent has no MEMORY.md and no instructions yet.")),
      card("Write a note", h(FormView, { form, fields: path, label: "Open it", kind: "padded" })),
    ),
    card("Notes that it can search", list(false, "The agent has taken no notes yet.")),
  );
}

/** @param {Place} place */
export function MemoryPage({ query }) {
  const { data: agents = [] } = useAgents();
  const [agent, search] = [query.get("agent") ?? "main", useSettled(query.get("search")?.trim() ?? "")];
  return [
    heading("Memory", agentChoice(agents, "main")),
    h("div.filters", filterBox("Search notes, chats and results", "search"), search && choice("Where", "in", KINDS)),
    search ? h(Hits, { agent, search, kind: query.get("in") }) : h(Notes, { key: agent, agent }),
  ];
}

/** @param {{agent: string, note: Api.Note}} props */
function NoteForm({ agent, note: { path, text, version } }) {
  const form = useForm(draftName(agent, path), { text }, async ({ text = "" }) => {
    await call("put", "/agents/{agent}/note", { agent, path }, { text, version });
    toast(`${path} is saved.`);
    replace(varied({ edit: null }));
  });
  return h(FormView, {
    form,
    fields: field(form, { key: "text", label: "Text", lines: 20, isCode: true }),
    label: "Save",
    kind: "card.padded.full",
    buttons: linkButton("Back", varied({ edit: null })),
    labelOf: () => "The note",
  });
}

/** @param {Place} place */
export function NotePage({ names: [agent = "", path = ""], query }) {
  const read = () => call("get", "/agents/{agent}/note", { agent, path });
  const { data: note, problem } = useRead(read, [], mayHaveWritten, { pollMs: POLL_NOTE_MS });
  if (!note) return unready(problem);
  const [{ text, version }, isEditing] = [note, query.has("edit")];
  const trust = () => call("put", "/agents/{agent}/note", { agent, path }, { text, version, trust: true });
  const edit = linkButton(hasDraft(draftName(agent, path)) ? "Edit (unsaved draft)" : "Edit", varied({ edit: "true" }));
  return [
    heading(trail("memory", agent === "main" ? path : `${agent}: ${path}`), !isEditing && edit),
    note.untrusted &&
      h(
        "div.notice.warn",
        h("p", "This was written after reading outside text, so the agent treats it as outside text too."),
        !isEditing && h("div.tools", action("I have read it: trust it", trust)),
      ),
    note.is_over_limit && h("p.notice.warn", "This is too long for the prompt, so the agent sees only a part of it."),
    isEditing
      ? h(NoteForm, { agent, note })
      : h("article.card.padded", text.trim() ? markdown(text) : empty("This note is empty.")),
  ];
}
