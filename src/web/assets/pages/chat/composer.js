// The box in which a message is written. Its text and files are a draft until they are sent.

import { Problem, upload } from "../../core/api.js";
import { h, isTouchScreen } from "../../core/dom.js";
import { updateDraft, useDraft } from "../../core/drafts.js";
import { size } from "../../core/format.js";
import { readAll } from "../../core/reading.js";
import { refusal } from "../../parts/form.js";
import { icon } from "../../parts/icons.js";
import { explain } from "../../parts/layout.js";
import { useEffect, useRef, useState } from "../../vendor/hooks.js";
import { chatDraftName, send } from "./sending.js";

/** The gateway refuses a larger file by closing the connection, which a browser reports only as a network error. */
const MAX_FILE_BYTES = 20 * 1024 * 1024;

/** @typedef {{text: string, files: Api.Attachment[]}} Message */

/** @type {Message} */
const BLANK = { text: "", files: [] };

/** @param {{session: string, stopButton: Child, onSent: () => void}} props */
export function Composer({ session, stopButton, onSent }) {
  const draft = /** @type {Message | null} */ (useDraft(chatDraftName(session)));
  const [problem, setProblem] = useState(/** @type {Problem | null} */ (null));
  const [uploads, setUploads] = useState(0);
  const [box, picker] = [
    useRef(/** @type {HTMLElement | null} */ (null)),
    useRef(/** @type {HTMLElement | null} */ (null)),
  ];
  const { text, files } = draft ?? BLANK;
  useEffect(() => {
    if (!isTouchScreen()) box.current?.focus();
  }, []);

  /** @param {(old: Message) => Partial<Message>} change */
  const update = (change) =>
    updateDraft(chatDraftName(session), (/** @type {Message | null} */ old) => {
      const next = { ...(old ?? BLANK), ...change(old ?? BLANK) };
      return next.text || next.files.length ? next : null;
    });

  /** @param {File} file */
  const attach = async (file) => {
    setUploads((count) => count + 1);
    try {
      if (file.size > MAX_FILE_BYTES) throw refusal(`${file.name} is over ${size(MAX_FILE_BYTES)}`);
      const stored = await upload(file);
      update((old) => ({ files: [...old.files, stored] }));
    } catch (error) {
      setProblem(Problem.of(error));
    }
    setUploads((count) => count - 1);
  };
  /** @type {(event: Event, given: FileList | null | undefined) => void} */
  const attachAll = (event, given) => {
    if (!given?.length) return;
    event.preventDefault();
    setProblem(null);
    for (const file of [...given]) attach(file);
  };

  /** @param {Event} event */
  const onSubmit = async (event) => {
    event.preventDefault();
    if (!text.trim() && files.length === 0) return;
    if (uploads > 0) return setProblem(refusal("a file is still being uploaded"));
    // The box is cleared at once for the next message, and gets this one back if the gateway does not take it.
    update(() => BLANK);
    setProblem(null);
    onSent();
    try {
      await send(session, text, files);
      readAll();
    } catch (error) {
      update((old) => ({ text: [text, old.text].filter(Boolean).join("\n"), files: [...files, ...old.files] }));
      setProblem(Problem.of(error));
    }
  };
  /** @param {KeyboardEvent} event */
  const onKeyDown = (event) => {
    // Safari reports the Enter that confirms a composed character only by this key code.
    const isComposing = event.isComposing || event.keyCode === 229;
    if (event.key === "Enter" && !event.shiftKey && !isComposing && !isTouchScreen()) onSubmit(event);
  };
  /** @param {FieldEvent} event */
  const onInput = ({ currentTarget: { value } }) => {
    update(() => ({ text: value }));
    setProblem(null);
  };
  /** @param {FieldEvent} event */
  const onPick = (event) => {
    attachAll(event, event.currentTarget.files);
    event.currentTarget.value = "";
  };

  /** @param {Api.Attachment} file */
  const chip = (file) => {
    const onClick = () => update((old) => ({ files: old.files.filter((other) => other !== file) }));
    const remove = h("button.quiet", { type: "button", "aria-label": `Remove ${file.name}`, onClick }, icon("close"));
    return h("li.chip", icon("file"), h("bdi", file.name), h("span.faint", size(file.bytes)), remove);
  };
  return h(
    "form.composer",
    { onSubmit },
    { onDragOver: (/** @type {Event} */ event) => event.preventDefault() },
    { onDrop: (/** @type {DragEvent} */ event) => attachAll(event, event.dataTransfer?.files) },
    h("p.error", { role: "alert" }, problem && explain(problem)),
    h("ul.chips", files.map(chip), uploads > 0 && h("li.chip.faint", "Uploading…")),
    h("input", { type: "file", multiple: true, hidden: true, ref: picker, onChange: onPick }),
    h(
      "div.composer-row",
      h(
        "button.quiet",
        { type: "button", "aria-label": "Attach files", onClick: () => picker.current?.click() },
        icon("attach"),
      ),
      h("textarea", {
        ref: box,
        rows: 1,
        value: text,
        placeholder: "Write a message, or /help",
        "aria-label": "Message",
        "data-slash": "",
        onInput,
        onPaste: (/** @type {ClipboardEvent} */ event) => attachAll(event, event.clipboardData?.files),
        onKeyDown,
      }),
      stopButton,
      h("button.primary", { type: "submit" }, "Send"),
    ),
  );
}
