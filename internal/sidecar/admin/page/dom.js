// Builds and updates elements. Strings only ever become text nodes, so no name, path or header can become markup.

const hidden = /[\p{C}\p{Zl}\p{Zp}]/gu;

// printable spells out control characters and direction overrides.
export function printable(text) {
  return String(text).replace(hidden, (c) => `\\u{${c.codePointAt(0).toString(16)}}`);
}

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== undefined && value !== false) element.setAttribute(name, name === "title" ? printable(value) : value);
  }
  for (const child of children.flat(Infinity)) {
    if (child instanceof Node) element.append(child);
    else if (child || child === 0) element.append(printable(child));
  }
  return element;
}

export const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// show makes parent's content equal to children. It changes only what differs, so that selections,
// focus and scrolling survive each refresh.
export function show(parent, ...children) {
  patchChildren(parent, html("div", {}, children));
}

function patchChildren(parent, wanted) {
  const have = [...parent.childNodes];
  const want = [...wanted.childNodes];
  want.forEach((node, i) => (have[i] ? patch(have[i], node) : parent.append(node)));
  have.slice(want.length).forEach((node) => node.remove());
}

function patch(node, wanted) {
  if (node.nodeName !== wanted.nodeName) return node.replaceWith(wanted);
  if (node.nodeType === Node.TEXT_NODE) {
    if (node.data !== wanted.data) node.data = wanted.data;
    return;
  }
  for (const name of node.getAttributeNames()) {
    if (!wanted.hasAttribute(name)) node.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  patchChildren(node, wanted);
}

// table takes columns as [heading, class, tooltip]. Each cell is given its heading, which a narrow screen shows above it.
export function table(columns, ...bodies) {
  for (const row of bodies.flat().filter(Boolean).flatMap((body) => [...body.children])) {
    [...row.children].forEach((cell, i) => cell.setAttribute("data-label", columns[i]?.[0] ?? ""));
  }
  const headings = columns.map(([heading, kind, title]) => html("th", { class: kind, title, scope: "col" }, heading));
  return html("table", { class: "stacks" }, html("thead", {}, html("tr", {}, headings)), bodies);
}

export const number = (text, kind = "") => html("td", { class: `number ${kind}` }, text);
export const badge = (text, kind) => html("span", { class: `badge ${kind}` }, text);

// prose sets what is between backticks as code.
export const prose = (text) => text.split("`").map((part, i) => (i % 2 ? html("code", {}, part) : part));
