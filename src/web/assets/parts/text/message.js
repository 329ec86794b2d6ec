// Shows the text and the files of a message.

import { fileList } from "./files.js";
import { block } from "./log.js";
import { markdown } from "./markdown.js";

/** @param {Pick<Api.Message, "text" | "markdown" | "files">} message */
export const messageBody = ({ text, markdown: isMarkdown, files }) => [
  text.trim() && (isMarkdown ? markdown(text) : block(text)),
  fileList(files),
];
