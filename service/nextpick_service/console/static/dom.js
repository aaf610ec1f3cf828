// Making elements. Text only ever becomes text nodes, so no data can turn into markup.

/** `h("a.big", {href, onclick}, ...children)`. Null and false are left out, and lists opened. */
export function h(selector, ...rest) {
  return build((tag) => document.createElement(tag), selector, rest);
}

export function svg(selector, ...rest) {
  const create = (tag) => document.createElementNS("http://www.w3.org/2000/svg", tag);
  return build(create, selector, rest);
}

export function fill(node, ...children) {
  node.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return node;
}

function build(create, selector, rest) {
  const [tag, ...classes] = selector.split(".");
  const node = create(tag);
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  if (classes.length) node.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes)) {
    if (value === false || value === null || value === undefined) continue;
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else node.setAttribute(name, value === true ? "" : value);
  }
  return fill(node, rest);
}
