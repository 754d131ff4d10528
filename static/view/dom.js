// Making elements. A string is only ever a text node or an attribute's value, never markup.

/** @typedef {Node | string | number | false | null | undefined | Children} Child */
/** @typedef {{ [Symbol.iterator](): Iterator<Child> }} Children JSDoc refuses `Child[]` here. */

/**
 * `true` sets an attribute with no value. `false` and null leave it out.
 * @typedef {Listeners & Record<string, string | number | boolean | null | undefined | Listener>} Attributes
 * @typedef {{ [Type in keyof Events as `on${Type}`]?: (event: Events[Type]) => void }} Listeners
 * @typedef {(event: never) => void} Listener
 * @typedef {GlobalEventHandlersEventMap} Events
 */

/**
 * @template {string} Tag
 * @typedef {Tag | `${Tag}.${string}`} Selector
 */

/**
 * @template {string} S
 * @typedef {S extends `${infer Tag}.${string}` ? Tag : S} TagOf
 */

const SVG = "http://www.w3.org/2000/svg";

/**
 * `el("a.link", { href, onclick }, ...children)`. The attributes may be left out.
 * @template {Selector<keyof HTMLElementTagNameMap>} S
 * @param {S} selector
 * @param {Attributes | Child} [first]
 * @param {Child[]} children
 */
export function el(selector, first, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  build(element, classes, first, children);
  return /** @type {HTMLElementTagNameMap[TagOf<S> & keyof HTMLElementTagNameMap]} */ (element);
}

/**
 * @param {Selector<keyof SVGElementTagNameMap>} selector
 * @param {Attributes | Child} [first]
 * @param {Child[]} children
 */
export function svg(selector, first, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElementNS(SVG, tag);
  build(element, classes, first, children);
  return element;
}

/**
 * Replaces the children. Arrays are flattened; null, false and "" are left out.
 * @param {ParentNode} parent
 * @param {Child[]} children
 */
export function fill(parent, ...children) {
  parent.replaceChildren(...flatten(children));
}

/**
 * Like `fill`, but keeps the nodes that are the same, and with them focus and selected text.
 * @param {Element} parent
 * @param {Child[]} children
 */
export function update(parent, ...children) {
  const fragment = document.createDocumentFragment();
  fill(fragment, children);
  reconcile(parent, [...fragment.childNodes]);
}

/**
 * Makes `nodes` the children, and moves none that is in order already.
 * @param {Node} parent
 * @param {Node[]} nodes
 */
export function arrange(parent, nodes) {
  const kept = new Set(nodes);
  for (const child of [...parent.childNodes]) {
    if (!kept.has(child)) child.remove();
  }
  nodes.forEach((node, index) => {
    const present = parent.childNodes[index];
    if (present !== node) parent.insertBefore(node, present ?? null);
  });
}

/**
 * @param {Element} element
 * @param {string} text
 */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/**
 * A descendant that the element was built with.
 * @param {Element} element
 * @param {string} selector
 */
export function partOf(element, selector) {
  return /** @type {HTMLElement} */ (element.querySelector(selector));
}

/**
 * Whether an event's target is such an element, or lies in one.
 * @param {EventTarget | null} target
 * @param {string} selector
 */
export function isInside(target, selector) {
  return target instanceof Element && target.closest(selector) !== null;
}

/**
 * @param {Element} element
 * @param {string[]} classes
 * @param {Attributes | Child} first
 * @param {Child[]} children
 */
function build(element, classes, first, children) {
  element.classList.add(...classes);
  if (isAttributes(first)) {
    setAttributes(element, first);
    fill(element, children);
  } else {
    fill(element, first, children);
  }
}

/**
 * @param {Attributes | Child} value
 * @returns {value is Attributes}
 */
function isAttributes(value) {
  return value?.constructor === Object;
}

/**
 * @param {Element} element
 * @param {Attributes} attributes
 */
function setAttributes(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) {
      element.addEventListener(name.slice(2), /** @type {EventListener} */ (value));
    } else if (value === true) {
      element.setAttribute(name, "");
    } else if (value != null && value !== false) {
      element.setAttribute(name, String(value));
    }
  }
}

/**
 * @param {Child} child
 * @returns {(Node | string)[]}
 */
function flatten(child) {
  if (typeof child === "number") return [String(child)];
  if (!child) return [];
  if (typeof child === "string" || child instanceof Node) return [child];
  return [...child].flatMap(flatten);
}

/**
 * A kept node keeps its listeners, so a listener must depend only on its node's attributes.
 * @param {Node} parent
 * @param {Node[]} nodes
 */
function reconcile(parent, nodes) {
  const kept = nodes.map((node, index) => {
    const old = parent.childNodes[index];
    if (!old?.cloneNode().isEqualNode(node.cloneNode())) return node;
    if (!old.isEqualNode(node)) reconcile(old, [...node.childNodes]);
    return old;
  });
  arrange(parent, kept);
}
