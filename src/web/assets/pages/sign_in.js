// The page for a browser that has no pass. It also redeems the code of a sign-in link.

import { isSignedIn, Problem, signIn } from "../core/api.js";
import { h } from "../core/dom.js";
import { address, replace } from "../core/router.js";
import { explain } from "../parts/layout.js";
import { useEffect, useState } from "../vendor/hooks.js";

/** @param {{names: string[]}} props */
export function SignInPage({ names }) {
  const [problem, setProblem] = useState(/** @type {Problem | null} */ (null));
  // What follows the code in a link is the page to open.
  const [section, code = "", ...page] = names;
  const isRedeeming = section === "sign-in";

  useEffect(() => {
    if (!isRedeeming) return;
    signIn(code)
      .catch((error) => isSignedIn.get() || setProblem(Problem.of(error)))
      .then(() => replace(address(page)));
  }, [isRedeeming, code]);

  // An iPhone opens links in Safari, which shares nothing with the dashboard on its home screen.
  /** @param {SubmitEvent & {currentTarget: HTMLFormElement}} event */
  const onSubmit = (event) => {
    event.preventDefault();
    const pasted = String(new FormData(event.currentTarget).get("link")).trim();
    const pastedCode = /(?:^|\/sign-in\/)([\w-]+)$/.exec(pasted)?.[1];
    const refusal = new Problem({ code: "invalid_input", message: "that is no sign-in link", hint: null });
    if (pastedCode) signIn(pastedCode).catch((error) => setProblem(Problem.of(error)));
    else setProblem(refusal);
  };

  if (isRedeeming) return null;
  return h(
    "main.card.sign-in",
    h("img", { src: "icons/icon.svg", alt: "", width: 44, height: 44 }),
    h("h1", "Sign in to Tend"),
    h("p", "Run this on the gateway's machine, and open the link that it prints."),
    h("pre", "tend dashboard"),
    h(
      "form",
      { onSubmit },
      h(
        "div.field",
        h("label", { for: "link" }, "Or paste the link here"),
        h("input.code", { id: "link", name: "link" }),
      ),
      h("p.error", { role: "alert" }, problem && explain(problem)),
      h("div.tools", h("button.primary", { type: "submit" }, "Sign in")),
    ),
  );
}
