// Builds elements and updates the page in place. Text is always inserted as a text node, never parsed as HTML.

const SVG = "http://www.w3.org/2000/svg";
const SVG_TAGS = new Set(["svg", "circle"]);
const EVENTS = ["onclick", "oninput", "onchange", "onkeydown"];
/** The attributes that record what the user did to an element. A redraw leaves them unchanged. */
const PERSONAL = new Set(["open", "aria-busy"]);

/**
 * @param {string} selector A tag and its classes, such as `a.button.quiet`.
 * @param {(Attributes | Child)[]} parts
 */
export function h(selector, ...parts) {
  const [tag = "div", ...classes] = selector.split(".");
  const made = SVG_TAGS.has(tag) ? document.createElementNS(SVG, tag) : document.createElement(tag);
  const element = /** @type {HTMLElement} */ (made);
  element.classList.add(...classes.filter(Boolean));
  for (const part of parts) {
    if (part && typeof part === "object" && !(part instanceof Node) && !Array.isArray(part)) {
      for (const [name, value] of Object.entries(part)) set(element, name, value);
    } else {
      element.append(...nodes(/** @type {Child} */ (part)));
    }
  }
  return element;
}

/** @type {(element: HTMLElement, name: string, value: Attributes[string]) => void} */
function set(element, name, value) {
  if (typeof value === "function") Reflect.set(element, name, value);
  // The Content Security Policy blocks the `style` attribute, but allows setting the property.
  else if (name === "style") element.style.cssText = String(value);
  else if (value === true) element.setAttribute(name, "");
  else if (value !== false && value !== null && value !== undefined) element.setAttribute(name, String(value));
}

/** @type {(child: Child) => Node[]} */
function nodes(child) {
  if (!child) return [];
  if (typeof child === "string") return [new Text(child)];
  return child instanceof Node ? [child] : child.flatMap(nodes);
}

/** @type {(node: Node) => string} */
const identity = (node) => (node instanceof Element ? `${node.tagName} ${node.getAttribute("data-key")}` : "");

/**
 * Replaces the children of `parent`. Matching nodes are reused, so they keep their focus, selection and scroll
 * position. Elements with the same tag are matched by `data-key`, or otherwise by their order.
 * @type {(parent: Element, children: Child) => void}
 */
export function fill(parent, children) {
  const old = Map.groupBy([...parent.childNodes].reverse(), identity);
  const wanted = nodes(children).map((fresh) => {
    const kept = old.get(identity(fresh))?.pop();
    return kept ? update(kept, fresh) : fresh;
  });
  const staying = new Set(wanted);
  for (const node of [...parent.childNodes]) if (!staying.has(node)) node.remove();
  /** @type {Node | null} */
  let place = parent.firstChild;
  for (const node of wanted) {
    if (node === place) place = node.nextSibling;
    else parent.insertBefore(node, place);
  }
}

/**
 * Updates `kept` to match `fresh`, and returns the node to show. A form is never updated in place. It is replaced only
 * when its `data-version` differs and the user has typed nothing in it.
 * @type {(kept: Node, fresh: Node) => Node}
 */
function update(kept, fresh) {
  if (kept instanceof HTMLFormElement && fresh instanceof HTMLFormElement) {
    return kept.dataset.typed || kept.dataset.version === fresh.dataset.version ? kept : fresh;
  }
  if (kept instanceof Element && fresh instanceof Element) {
    for (const name of new Set([...kept.getAttributeNames(), ...fresh.getAttributeNames()])) {
      const value = fresh.getAttribute(name);
      if (PERSONAL.has(name) || value === kept.getAttribute(name)) continue;
      if (value === null) kept.removeAttribute(name);
      else set(/** @type {HTMLElement} */ (kept), name, value);
    }
    if (kept instanceof HTMLInputElement && kept !== document.activeElement) kept.value = kept.defaultValue;
    for (const name of EVENTS) Reflect.set(kept, name, Reflect.get(fresh, name));
    fill(kept, [...fresh.childNodes]);
  } else if (kept.nodeValue !== fresh.nodeValue) {
    kept.nodeValue = fresh.nodeValue;
  }
  return kept;
}

/** @type {(selector: string, within?: ParentNode) => HTMLElement} */
export function find(selector, within = document) {
  const element = within.querySelector(selector);
  if (element instanceof HTMLElement) return element;
  throw new Error(`the page has no ${selector}`);
}
