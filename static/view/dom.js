// Making elements. A string is only ever a text node or an attribute's value, never markup.

const SVG = "http://www.w3.org/2000/svg";

/** `el("a.link", { href, onclick }, ...children)`. The attributes may be left out. */
export function el(selector, ...content) {
  const [tag, ...classes] = selector.split(".");
  return build(document.createElement(tag), classes, content);
}

export function svg(selector, ...content) {
  const [tag, ...classes] = selector.split(".");
  return build(document.createElementNS(SVG, tag), classes, content);
}

/** Replaces the children. Arrays are flattened; null, false and "" are left out. */
export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

/** Like `fill`, but keeps the nodes that are the same, and with them focus and selected text. */
export function update(element, ...children) {
  reconcile(element, [...fill(document.createDocumentFragment(), children).childNodes]);
}

/** Makes `nodes` the children, and moves none that is in order already. */
export function arrange(parent, nodes) {
  const wanted = new Set(nodes);
  for (const child of [...parent.childNodes]) if (!wanted.has(child)) child.remove();
  nodes.forEach((node, index) => {
    const present = parent.childNodes[index];
    if (present !== node) parent.insertBefore(node, present ?? null);
  });
}

export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

function build(element, classes, content) {
  element.classList.add(...classes);
  const attributes = content[0]?.constructor === Object ? content.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value === true) element.setAttribute(name, "");
    else if (value != null && value !== false) element.setAttribute(name, value);
  }
  return fill(element, content);
}

// A kept node keeps its listeners, so a listener must depend only on its node's attributes.
function reconcile(parent, nodes) {
  const kept = nodes.map((node, index) => {
    const old = parent.childNodes[index];
    if (!old?.cloneNode().isEqualNode(node.cloneNode())) return node;
    if (!old.isEqualNode(node)) reconcile(old, [...node.childNodes]);
    return old;
  });
  arrange(parent, kept);
}
