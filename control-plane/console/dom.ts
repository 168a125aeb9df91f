// Builds and updates elements. A string always becomes a text node, never markup.

export type Child = Node | string | false | null | undefined | Child[];
type Attributes = Record<string, string | number | boolean | undefined>;

export function h<Tag extends keyof HTMLElementTagNameMap>(
  tag: Tag,
  attributes: Attributes = {},
  ...children: Child[]
): HTMLElementTagNameMap[Tag] {
  return fill(document.createElement(tag), attributes, children);
}

export function svg(tag: string, attributes: Attributes, ...children: Child[]): SVGElement {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function fill<E extends Element>(element: E, attributes: Attributes, children: Child[]): E {
  for (const [name, value] of Object.entries(attributes)) {
    if (value === undefined || value === false) continue;
    element.setAttribute(name, value === true ? "" : String(value));
  }
  element.append(...flatten(children));
  return element;
}

function flatten(child: Child): (Node | string)[] {
  return Array.isArray(child) ? child.flatMap(flatten) : child ? [child] : [];
}

export function setChildren(parent: Element, ...children: Child[]): void {
  parent.replaceChildren(...flatten(children));
}

/**
 * Like `setChildren`, but leaves alone whatever is the same, so that a refresh keeps the focus, the
 * selection and the scroll. A kept element keeps its listeners too: one whose listener can come to
 * mean something else must say so in an attribute.
 */
export function update(parent: Element, ...children: Child[]): void {
  const focused = document.activeElement;
  patch(parent, h("div", {}, children));
  if (!focused || focused.isConnected) return;
  const twin = [...parent.querySelectorAll<HTMLElement>("a, button")].find((element) =>
    element.isEqualNode(focused)
  );
  (twin ?? parent.closest("main"))?.focus({ preventScroll: true });
}

function patch(old: Node, fresh: Node): void {
  const [olds, freshes] = [[...old.childNodes], [...fresh.childNodes]];
  freshes.forEach((node, at) => {
    const current = olds[at];
    if (!current) old.appendChild(node);
    else if (current.cloneNode().isEqualNode(node.cloneNode())) patch(current, node);
    else current.replaceWith(node);
  });
  for (const node of olds.slice(freshes.length)) node.remove();
}
