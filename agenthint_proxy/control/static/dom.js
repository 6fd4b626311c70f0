// Builds elements, and brings the page up to date without disturbing its reader.

export const byId = (id) => document.getElementById(id);

const present = (children) =>
  children.flat(Infinity).filter((child) => child != null && child !== false && child !== "");

// Strings become text nodes, so nothing from traffic is ever read as markup.
function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value != null) node.setAttribute(name, value);
  }
  node.append(...present(children));
  return node;
}

export const el = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const toned = (tone, ...children) => el("span", { class: tone }, children);
export const note = (...children) => el("p", { class: "soft" }, children);
export const dot = (tone) => el("i", { class: `dot ${tone}` });

// A list of [name, value], less those with no value.
export function facts(pairs) {
  const row = ([name, value]) => [
    el("dt", { "data-key": name }, name),
    el("dd", { "data-key": name }, value),
  ];
  return el("dl", {}, pairs.filter(([, value]) => present([value]).length).map(row));
}

// Changes only what differs, which keeps focus, selection and scroll position.
export function show(parent, ...children) {
  update(parent, [...el("div", {}, children).childNodes]);
}

function update(parent, fresh) {
  const old = byIdentity(parent.childNodes);
  const nodes = [...byIdentity(fresh)].map(([key, node]) =>
    old.has(key) ? patch(old.get(key), node) : node,
  );
  const kept = new Set(nodes);
  for (const node of old.values()) if (!kept.has(node)) node.remove();
  nodes.forEach((node, at) => {
    // A node loses focus when it is moved, so the others move around it.
    while (node.contains(document.activeElement) && parent.childNodes[at] !== node)
      parent.childNodes[at].remove();
    if (parent.childNodes[at] !== node) parent.insertBefore(node, parent.childNodes[at] ?? null);
  });
}

// A node is known by its tag, its data-key or id, and how many of the same come before it.
function byIdentity(nodes) {
  const seen = new Map();
  const identify = (node) => {
    const name = `${node.nodeName} ${node.dataset?.key ?? node.id}`;
    seen.set(name, (seen.get(name) ?? 0) + 1);
    return [`${seen.get(name)} ${name}`, node];
  };
  return new Map([...nodes].map(identify));
}

function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return old;
  if (old.nodeType === Node.TEXT_NODE) return Object.assign(old, { data: fresh.data });
  for (const name of old.getAttributeNames()) {
    // Whether a <details> is open is up to the reader.
    if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) old.setAttribute(name, value);
  update(old, [...fresh.childNodes]);
  return old;
}
