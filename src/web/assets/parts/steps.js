// Draws the steps of a run. Each step is one line, which expands to show its input and output.

import { h } from "../dom.js";
import { brief, compact, dotted, money, took } from "../format.js";
import { badge, block } from "./layout.js";

/** @typedef {[string, string | undefined][]} Texts */

/** @type {(step: Api.Step) => [string, Texts]} */
function asked(step) {
  switch (step.kind) {
    case "model":
      return [step.model, [["Opening", step.opening?.text]]];
    case "summary":
    case "notes":
    case "transcription":
      return [step.model, []];
    case "save_notes":
      return [step.path, []];
    case "acp":
      return ["", [["Opening", step.opening.text]]];
    case "tool":
      return [
        `${step.name} ${JSON.stringify(step.arguments)}`,
        [["Arguments", JSON.stringify(step.arguments, null, 2)]],
      ];
    case "command":
    case "gate": {
      const command = step.arguments.join(" ").replace(/^\/bin\/sh -c /, "");
      return [command, [["Command", command]]];
    }
    case "check":
      return [step.command, [["Command", step.command]]];
    default:
      return ["", []];
  }
}

/** @type {(result: Api.StepResult) => [boolean, Texts]} */
function answered(result) {
  if ("reply" in result) {
    const { text, calls, deeds = [] } = result.reply;
    const done = deeds.map(({ call, result }) => `${call}\n${result}`).join("\n\n");
    return [
      true,
      [
        ["Reply", text],
        ["Calls", calls.map(({ name }) => name).join(", ")],
        ["Its own tools", done],
      ],
    ];
  }
  if ("exit" in result) {
    const { code, signal, halt, stdout, stderr } = result.exit;
    const end = dotted(code === null ? `signal ${signal}` : `exit status ${code}`, halt);
    return [
      code === 0,
      [
        ["Output", stdout],
        ["Error output", stderr],
        ["End", end],
      ],
    ];
  }
  if ("output" in result) return [true, [["Result", result.output]]];
  if ("response" in result) return [true, [["Response", result.response.text]]];
  if ("wait" in result) return [true, [["Waits", result.wait.text]]];
  if ("cut" in result) return [false, [["Error", result.cut.error]]];
  return [false, [["Error", "busy" in result ? result.busy.error : Object.values(result).join()]]];
}

/** @param {Api.RunDetail} run */
export function stepList({ steps, attempts, ended_at }) {
  /** @param {Api.Step} step */
  const item = (step) => {
    const [[title, input], [isGood, output]] = [asked(step), step.result ? answered(step.result) : [false, []]];
    const isGoing = !ended_at && attempts.some(({ number, ended_at }) => number === step.attempt && !ended_at);
    const unfinished = isGoing ? "running" : step.effect === "external" ? "uncertain" : "interrupted";
    const { tokens, cost } = step.usage ?? {};
    const figures = dotted(
      attempts.length > 1 && `attempt ${step.attempt}`,
      tokens && `${compact(tokens.input + tokens.output)} tokens`,
      cost ? money(cost) : null,
      took(step),
    );
    const summary = h(
      "summary",
      h("b", step.kind),
      h("code.clipped", brief(title)),
      !isGood && badge(step.result ? "failed" : unfinished),
      h("span.faint", figures),
    );
    const texts = [...input, ...output].map(([name, text]) => text && [h("h3", name), block(text)]);
    return h("li", { "data-key": step.number }, h("details", summary, h("div.inside", texts)));
  };
  return h("ol.steps", steps.map(item));
}
