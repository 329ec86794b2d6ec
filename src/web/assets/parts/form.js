// Builds forms. What is typed is kept as a draft until it is sent. The gateway validates it, and its error is shown
// beside the field that the error names.

import { Problem } from "../core/api.js";
import { h } from "../core/dom.js";
import { updateDraft, useDraft } from "../core/drafts.js";
import { readAll } from "../core/reading.js";
import { useId, useLayoutEffect, useRef, useState } from "../vendor/hooks.js";
import { explain, when } from "./layout.js";

/** @typedef {Record<string, string>} Values */
/**
 * @typedef {object} Draft
 * @property {Values} typed The fields that differ from what is saved.
 * @property {Values} replaces What was saved in each of those fields when it was first typed in.
 * @property {string} at
 */
/** @typedef {ReturnType<typeof useForm>} Form */

/**
 * @param {string} draftName
 * @param {Values} saved What the fields hold while nothing is typed in them.
 * @param {(values: Values, typed: Values) => Promise<unknown>} send
 */
export function useForm(draftName, saved, send) {
  const draft = /** @type {Draft | null} */ (useDraft(draftName));
  /** @param {(old: Draft | null) => Draft | null} change */
  const update = (change) => updateDraft(draftName, change);
  const [[problem, setProblem], [isBusy, setBusy]] = [useState(/** @type {Problem | null} */ (null)), useState(false)];
  const typed = draft?.typed ?? {};
  const values = { ...saved, ...typed };
  /** The fields that someone else has changed since they were typed in. */
  const conflicts = Object.keys(typed).filter((key) => ![draft?.replaces[key], typed[key]].includes(saved[key] ?? ""));

  /** @type {(key: string, text: string, replaces?: string) => void} */
  const set = (key, text, replaces) => {
    if (isAbout(problem, key)) setProblem(null);
    update((old) => {
      const next = {
        typed: { ...old?.typed, [key]: text },
        replaces: { ...old?.replaces, [key]: replaces ?? old?.replaces[key] ?? saved[key] ?? "" },
        at: new Date().toISOString(),
      };
      if (text === (saved[key] ?? "")) for (const fields of [next.typed, next.replaces]) delete fields[key];
      return Object.keys(next.typed).length ? next : null;
    });
  };

  const submit = async () => {
    if (isBusy) return;
    setBusy(true);
    setProblem(null);
    try {
      if (conflicts[0]) throw refusal("choose which version to keep, and then save again", conflicts[0]);
      await send(values, typed);
      await readAll();
      // What was typed while the request was under way stays, and now replaces what was sent.
      update((old) => (old && old.typed !== typed ? { ...old, replaces: { ...old.replaces, ...typed } } : null));
    } catch (error) {
      const failure = Problem.of(error);
      if (failure.code === "conflict") await readAll();
      setProblem(failure);
    }
    setBusy(false);
  };

  const discard = () => {
    update(() => null);
    setProblem(null);
  };
  return { id: useId(), saved, values, draft, conflicts, problem, isBusy, set, submit, discard, setProblem };
}

/**
 * Fills in an empty field of a form that is not open yet, as if the text had been typed.
 * @type {(draftName: string, key: string, text: string) => void}
 */
export const prefill = (draftName, key, text) =>
  updateDraft(draftName, (/** @type {Draft | null} */ old) => ({
    typed: { [key]: text, ...old?.typed },
    replaces: { [key]: "", ...old?.replaces },
    at: new Date().toISOString(),
  }));

/** @type {(message: string, key?: string) => Problem} */
export const refusal = (message, key) => new Problem({ code: "invalid_input", message, hint: null, key });

/** @type {(problem: Problem | null | undefined, key: string) => boolean} */
export const isAbout = (problem, key) => problem?.key === key || problem?.key?.split(/[.[]/)[0] === key;

/** @type {(form: Form, field: Field, problem?: Problem | null) => Child} */
export function field(form, field, problem = form.problem) {
  const { key, label, hint, lines, choices, suggestions, placeholder, isCode, picker } = field;
  const [id, isWrong, value] = [`${form.id}-${key}`, isAbout(problem, key), form.values[key] ?? ""];
  const shared = {
    id,
    name: key,
    value,
    placeholder,
    "aria-describedby": `${id}-error ${id}-hint`,
    "aria-invalid": isWrong && "true",
    onInput: (/** @type {FieldEvent} */ { currentTarget }) => form.set(key, currentTarget.value),
  };
  const asCode = isCode ? { spellcheck: false, autocapitalize: "off", autocomplete: "off", class: "code" } : {};
  const options = choices?.map(([value, label]) => h("option", { value }, label));
  const control = options
    ? h("select", shared, options)
    : lines
      ? h("textarea", shared, asCode, { rows: lines })
      : h("input", shared, asCode, { list: suggestions?.length ? `${id}-list` : undefined });
  return h(
    "div.field",
    { key, "data-field": key },
    h("div.label-row", h("label", { for: id }, label), field.showsKey && h("code.faint", key)),
    h("div.control", control, picker),
    suggestions?.length
      ? h(
          "datalist",
          { id: `${id}-list` },
          suggestions.map((value) => h("option", { value })),
        )
      : null,
    h("p.error", { id: `${id}-error`, role: "alert" }, isWrong && problem && explain(problem)),
    h("p.hint", { id: `${id}-hint` }, hint),
  );
}

/** @type {(form: Form, key: string, label: string) => Child} */
function conflict({ saved, values, set, setProblem }, key, label) {
  const theirs = saved[key] ?? "";
  /** @type {(text: string, keep: string) => Child} */
  const button = (text, keep) => {
    const onClick = () => {
      set(key, keep, theirs);
      setProblem(null);
    };
    return h("button", { type: "button", onClick }, text);
  };
  return h(
    "div.notice.warn.conflict",
    { key, role: "alert" },
    h("p", h("strong", `${label} was changed elsewhere while you were editing. `), "It now reads:"),
    h("pre", { tabindex: 0 }, theirs || "(empty)"),
    h("div.tools", button("Keep mine", values[key] ?? ""), button("Take theirs", theirs)),
  );
}

/**
 * @param {object} props
 * @param {Form} props.form
 * @param {Child} props.fields
 * @param {string} props.label The text of the button that sends the form.
 * @param {string} [props.kind] Classes for the form's element.
 * @param {Child} [props.buttons]
 * @param {(key: string) => string} [props.labelOf] Names a field. It is given for a form that edits something saved.
 */
export function FormView({ form, fields, label, kind = "", buttons, labelOf }) {
  const element = useRef(/** @type {HTMLElement | null} */ (null));
  const [hasField, setHasField] = useState(false);
  const { draft, problem, conflicts } = form;
  useLayoutEffect(() => {
    const wrong = problem && element.current?.querySelector("[aria-invalid]");
    setHasField(Boolean(wrong));
    wrong?.closest("details")?.setAttribute("open", "");
    if (wrong instanceof HTMLElement) wrong.focus();
  }, [problem]);
  /** @param {SubmitEvent} event */
  const onSubmit = (event) => {
    event.preventDefault();
    form.submit();
  };
  const showsConflicts = labelOf && conflicts.length > 0;
  const discard = () => confirm("Discard what you have typed?") && form.discard();
  return h(
    `form.${kind}`,
    { novalidate: true, ref: element, "aria-busy": form.isBusy && "true", onSubmit },
    showsConflicts && conflicts.map((key) => conflict(form, key, labelOf(key))),
    fields,
    h("p.error", { role: "alert" }, problem && !hasField && !showsConflicts && explain(problem)),
    h(
      "div.tools.form-end",
      h("button.primary", { type: "submit" }, label),
      buttons,
      labelOf &&
        draft && [
          h("button", { type: "button", onClick: discard }, "Discard the draft"),
          h("span.draft", "Unsaved draft, typed ", when(draft.at)),
        ],
    ),
  );
}

/**
 * Converts text to a number. Text that is not a number is returned unchanged, for the gateway to reject.
 * @param {string} text
 */
export const numeric = (text) => (Number.isFinite(Number(text)) ? Number(text) : text);

/** @type {(text: string | undefined, separator?: string) => string[]} */
export const items = (text = "", separator = "\n") =>
  text
    .split(separator)
    .map((item) => item.trim())
    .filter(Boolean);
