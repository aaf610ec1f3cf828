// Templates: a field replaces {name}, as text or an http(s) URL.

const PLACEHOLDER = /\{([^{}]+)\}/g;
const TEXT_ATTRIBUTE = /^(alt|title|value|class|data-.+|aria-.+)$/;
const URL_ATTRIBUTES = { A: "href", IMG: "src" };
const STYLE = `
:where(nextpick-row) { display: block; min-width: 0 }
:where(.nextpick-items) { display: flex; gap: 1em; padding: 4px; overflow-x: auto }
:where(.nextpick-item) { flex: 0 0 10em; min-width: 0; overflow-wrap: anywhere }
:where(.nextpick-card) { display: grid; gap: .4em; align-content: start; box-sizing: border-box;
  height: 100%; padding: .75em; border: 1px solid #8886; border-radius: .5em; color: inherit;
  text-decoration: none }
:where(.nextpick-card img) { width: 100%; aspect-ratio: 1; object-fit: contain }`;

function element(tag, attributes, ...children) {
  const node = document.createElement(tag);
  for (const name in attributes) node.setAttribute(name, attributes[name]);
  node.append(...children);
  return node;
}

function fillText(pattern, fields, encode = String) {
  return pattern.replace(PLACEHOLDER, (_, names) => {
    const values = names.split("|").map((name) => fields[name.trim()] ?? "");
    const value = values.find((value) => value !== "") ?? "";
    return encode([value].flat().join(", "));
  });
}

function fillUrl(pattern, fields) {
  const isWhole = !pattern.replace(/^\{[^{}]+\}/, "");
  const first = (text) => text.split(", ")[0];
  const text = fillText(pattern, fields, isWhole ? first : encodeURIComponent);
  const url = text && attempt(() => new URL(text, document.baseURI));
  return /^https?:$/.test(url?.protocol) ? url.href : null;
}

function fill(node, fields) {
  if (node.nodeType === Node.TEXT_NODE) node.data = fillText(node.data, fields);
  if (/^(script|style)$/.test(node.localName)) return node;
  for (const { name, value } of [...(node.attributes ?? [])]) {
    if (!value.match(PLACEHOLDER)) continue;
    const isUrl = URL_ATTRIBUTES[node.tagName] === name;
    const text = TEXT_ATTRIBUTE.test(name) ? fillText(value, fields) : null;
    const filled = isUrl ? fillUrl(value, fields) : text;
    if (filled === null) node.removeAttribute(name);
    else node.setAttribute(name, filled);
    if (isUrl && name === "src" && !filled) node.remove();
  }
  [...node.childNodes].forEach((child) => fill(child, fields));
  return node;
}

function defaultCard(row, fields) {
  const pattern = (name, usual) => row.getAttribute(name) ?? usual;
  const href = fillUrl(pattern("link", "{url|link}"), fields);
  const src = fillUrl(pattern("picture", "{image|image_url|image_link}"), fields);
  return element("a", { class: "nextpick-card", ...(href && { href }) },
    src ? element("img", { loading: "lazy", alt: "", src }) : "",
    element("strong", {}, fillText(pattern("label", "{title|name|id}"), fields)),
    element("small", {}, fillText(pattern("detail", ""), fields)));
}
