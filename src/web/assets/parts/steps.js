// Draws the steps of a run. Each step is one line, which expands to show its input and output.

import { h } from "../core/dom.js";
import { brief, capital, commandText, compact, dotted, money, spaced, took } from "../core/format.js";
import { badge, Disclosure } from "./layout.js";
import { fileList } from "./text/files.js";
import { markdown } from "./text/markdown.js";
import { argumentList, describeCall, exactText, titledBlock } from "./text/tool_call.js";

/**
 * Returns what kind of step this is, what it is about, and all that it was given.
 * @type {(step: Api.Step) => {verb: string, subject: string, input: () => Child}}
 */
export function describeStep(step) {
  const verb = capital(spaced(step.kind));
  switch (step.kind) {
    case "model":
    case "acp":
      return {
        verb: step.kind === "acp" ? "Outside agent" : verb,
        subject: step.kind === "model" ? step.model : "",
        input: () => titledBlock("Opening", step.opening?.text),
      };
    case "tool": {
      const [verb, subject] = describeCall(step.name, step.arguments);
      return { verb, subject, input: () => argumentList(step.arguments) };
    }
    case "command":
    case "gate":
    case "check": {
      const command = step.kind === "check" ? step.command : commandText(step.arguments);
      return { verb, subject: command, input: () => exactText(command) };
    }
    default:
      return { verb, subject: "model" in step ? step.model : "path" in step ? step.path : "", input: () => null };
  }
}

/** @type {(result: Api.StepResult) => {isGood: boolean, output: () => Child}} */
function describeResult(result) {
  /** @type {(isGood: boolean, title: string, text: string) => {isGood: boolean, output: () => Child}} */
  const simple = (isGood, title, text) => ({ isGood, output: () => titledBlock(title, text) });
  if ("reply" in result) {
    const { text, calls, deeds = [] } = result.reply;
    const output = () => [
      text && [h("h3", "Reply"), markdown(text)],
      titledBlock("Calls", calls.map(({ name }) => name).join(", ")),
      titledBlock("Its own tools", deeds.map(({ call, result }) => `${call}\n${result}`).join("\n\n")),
    ];
    return { isGood: true, output };
  }
  if ("exit" in result) {
    const { code, signal, halt, stdout, stderr } = result.exit;
    const output = () => [
      titledBlock("Output", stdout),
      titledBlock("Error output", stderr),
      titledBlock("End", dotted(code === null ? `signal ${signal}` : `exit status ${code}`, halt)),
    ];
    return { isGood: code === 0, output };
  }
  if ("output" in result) return simple(true, "Result", result.output);
  if ("response" in result) return simple(true, "Response", result.response.text);
  if ("wait" in result) return simple(true, "Waits", result.wait.text);
  if ("cut" in result) return simple(false, "Error", result.cut.error);
  return simple(false, "Error", "busy" in result ? result.busy.error : Object.values(result).join());
}

/** @type {Record<Api.HaltReason, string>} */
const HALTS = { cancel: "cancelled", timeout: "timed_out", shutdown: "interrupted" };

/** @param {Api.RunDetail} run */
export function stepList({ steps, attempts, ended_at }) {
  /** @param {Api.Step} step */
  const item = (step) => {
    const [{ verb, subject, input }, result] = [describeStep(step), step.result && describeResult(step.result)];
    const isGoing = !ended_at && attempts.some(({ number, ended_at }) => number === step.attempt && !ended_at);
    const unfinished = isGoing ? "running" : step.effect === "external" ? "uncertain" : "interrupted";
    const halt = step.result && "exit" in step.result && step.result.exit.halt;
    const failure = halt ? HALTS[halt] : "failed";
    const { tokens, cost } = step.usage ?? {};
    const figures = dotted(
      attempts.length > 1 && `attempt ${step.attempt}`,
      tokens && `${compact(tokens.input + tokens.output)} tokens`,
      cost ? money(cost) : null,
      took(step),
    );
    const summary = [
      h("b", verb),
      h("code.clipped", brief(subject)),
      !result?.isGood && badge(result ? failure : unfinished),
      h("span.faint", figures),
    ];
    const content = () => [input(), result?.output(), fileList(step.images)];
    return h("li", { key: step.number }, h(Disclosure, { summary, content }));
  };
  return h("ol.steps", steps.map(item));
}
