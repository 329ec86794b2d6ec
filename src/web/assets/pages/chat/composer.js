// The box in which a message is written. Its text and files stay there, as a draft, until the gateway has taken them.

import { Problem, upload } from "../../core/api.js";
import { h, isTouchScreen } from "../../core/dom.js";
import { useDraft } from "../../core/drafts.js";
import { size } from "../../core/format.js";
import { readAll } from "../../core/reading.js";
import { refusal } from "../../parts/form.js";
import { icon } from "../../parts/icons.js";
import { explain } from "../../parts/layout.js";
import { useEffect, useRef, useState } from "../../vendor/hooks.js";
import { send } from "./sending.js";

/** The gateway refuses a larger file by closing the connection, which a browser reports only as a network error. */
const MAX_FILE_BYTES = 20 * 1024 * 1024;

/** @typedef {{text: string, files: Api.Attachment[]}} Message */

/** @type {Message} */
const BLANK = { text: "", files: [] };

/** @param {{session: string, stopButton: Child, onSent: () => void}} props */
export function Composer({ session, stopButton, onSent }) {
  const [draft, updateDraft] = /** @type {ReturnType<typeof useDraft<Message>>} */ (useDraft(`chat ${session}`));
  const [problem, setProblem] = useState(/** @type {Problem | null} */ (null));
  const [[isSending, setSending], [uploads, setUploads]] = [useState(false), useState(0)];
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
    updateDraft((old) => {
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
    if (isSending || (!text.trim() && files.length === 0)) return;
    if (uploads > 0) return setProblem(refusal("a file is still being uploaded"));
    setSending(true);
    setProblem(null);
    try {
      await send(session, text, files);
      // What was typed in the meantime stays.
      update((old) => ({
        text: old.text.startsWith(text) ? old.text.slice(text.length) : old.text,
        files: old.files.filter((file) => !files.includes(file)),
      }));
      onSent();
      readAll();
    } catch (error) {
      setProblem(Problem.of(error));
    }
    setSending(false);
  };
  /** @param {KeyboardEvent} event */
  const onKeyDown = (event) => {
    if (event.key === "Enter" && !event.shiftKey && !event.isComposing && !isTouchScreen()) onSubmit(event);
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
    { onSubmit, "aria-busy": isSending && "true" },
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
        onInput: (/** @type {FieldEvent} */ { currentTarget: { value } }) => update(() => ({ text: value })),
        onPaste: (/** @type {ClipboardEvent} */ event) => attachAll(event, event.clipboardData?.files),
        onKeyDown,
      }),
      stopButton,
      h("button.primary", { type: "submit" }, "Send"),
    ),
  );
}
