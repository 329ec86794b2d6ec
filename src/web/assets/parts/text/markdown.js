// Renders Markdown. markdown-it only parses it, and its tokens become elements here, so no text is ever parsed as HTML.

import { h } from "../../core/dom.js";
import { brief, plain } from "../../core/format.js";
import { useMemo } from "../../vendor/hooks.js";
import MarkdownIt from "../../vendor/markdown-it.js";
import { CopyButton } from "../actions.js";
import { block } from "./log.js";

/** @typedef {import("../../vendor/markdown-it.js").Token} Token */

/** A longer text is shown as it was written, in a view that draws only a part of it at a time. */
const MAX_RENDERED_CHARS = 100_000;
/** Elements that are nested deeper than this are left out, and only their text is kept. */
const MAX_DEPTH = 40;
const SAFE_LINK = /^(https?:\/\/|mailto:)/i;

// A single line break is kept, as in chat programs. "notes.md" is a file, and so only an address with a scheme is a link.
const parser = new MarkdownIt({ html: false, breaks: true, linkify: true });
parser.linkify.set({ fuzzyLink: false });
parser.core.ruler.before("inline", "checkboxes", ({ tokens }) => {
  for (const [index, token] of tokens.entries()) {
    if (tokens[index - 2]?.type !== "list_item_open") continue;
    token.content = token.content.replace(/^\[([ xX])\] /, (_, mark) => (mark === " " ? "☐ " : "☑ "));
  }
});

/** @param {string} text */
export const markdown = (text) => (text.length > MAX_RENDERED_CHARS ? block(text) : h(Markdown, { text }));

/**
 * Returns the start of a text on one line, without the marks of its Markdown.
 * @param {string} text
 */
export function markdownExcerpt(text) {
  /** @type {(token: Token) => string} */
  const words = ({ type, content, children, block }) =>
    (children?.map(words).join("") ?? content) + (block || type.endsWith("break") ? " " : "");
  return brief(parser.parse(text.slice(0, 1000), {}).map(words).join(""));
}

/** @param {{text: string}} props */
const Markdown = ({ text }) => useMemo(() => h("div.markdown", build(parser.parse(plain(text), {}))), [text]);

/** @type {(tokens: Token[]) => Child[]} */
function build(tokens) {
  /** @type {{opening: Token | null, children: Child[]}[]} */
  const open = [{ opening: null, children: [] }];
  let skipped = 0;
  for (const token of tokens) {
    if (token.nesting !== 0 && (skipped > 0 || (token.nesting === 1 && open.length > MAX_DEPTH))) {
      skipped += token.nesting;
    } else if (token.nesting === 1) {
      open.push({ opening: token, children: [] });
    } else {
      const closed = token.nesting === -1 ? open.pop() : null;
      open.at(-1)?.children.push(closed?.opening ? container(closed.opening, closed.children) : leaf(token));
    }
  }
  return open[0]?.children ?? [];
}

/** @type {(token: Token, children: Child[]) => Child} */
function container(token, children) {
  // The paragraphs of a tight list are hidden.
  if (token.hidden) return children;
  switch (token.type) {
    case "link_open":
      return safeLink(token.attrGet("href"), children);
    case "heading_open":
      return h(`h3.level-${token.tag.slice(1)}`, children);
    case "table_open":
      return h("div.scroller", { tabindex: 0 }, h("table", children));
    case "ordered_list_open":
      return h("ol", { start: token.attrGet("start") ?? 1 }, children);
    default:
      // The only style is the alignment of a table's column, which the parser writes itself.
      return h(token.tag, { style: token.attrGet("style") }, children);
  }
}

/** @type {(token: Token) => Child} */
function leaf(token) {
  switch (token.type) {
    case "inline":
      return build(token.children ?? []);
    case "code_inline":
      return h("code", token.content);
    case "fence":
    case "code_block":
      return codeBlock(token.content.replace(/\n$/, ""), token.info.trim().split(/\s/)[0]);
    case "softbreak":
    case "hardbreak":
      return h("br");
    case "hr":
      return h("hr");
    case "image":
      // Loading an image would tell its host that the text was read, and whatever a model has put in its address.
      return safeLink(token.attrGet("src"), `[Image: ${token.content || "open"}]`);
    default:
      return token.content;
  }
}

/** @type {(target: string | number | null, text: Child) => Child} */
function safeLink(target, text) {
  const href = String(target);
  return SAFE_LINK.test(href)
    ? h("a", { href, title: href, target: "_blank", rel: "noopener noreferrer" }, text)
    : text;
}

/** @type {(code: string, language: string | undefined) => Child} */
const codeBlock = (code, language) =>
  h(
    "div.code-block",
    h("div.code-head", h("span.faint", language), h(CopyButton, { text: code, what: "the code" })),
    h("pre", { tabindex: 0 }, h("code", code)),
  );
