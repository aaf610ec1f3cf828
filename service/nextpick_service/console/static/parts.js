// The small pieces that pages are made of.

import { fill, h } from "./dom.js";

const NOTICE_MS = 5000;
let noticeTimer;

export const heading = (title, lead, ...actions) =>
  h("div.heading", h("div", h("h1", title), h("p.muted", lead)), actions);

export const panel = (title, ...content) =>
  h("section.panel", { "aria-label": title }, h("h2", title), content);

export const empty = (title, ...advice) => h("div.empty", h("strong", title), h("p", advice));
export const warning = (text) => h("p.alert", text);
export const hint = (...text) => h("p.hint", text);
export const tag = (text, tone = "plain") => h(`span.tag.${tone}`, text);
export const field = (label, control) => h("label.field", h("span", label), control);

export const definitions = (pairs) =>
  h("dl.definitions", pairs.map(([name, value]) => [h("dt", name), h("dd", value)]));

export function form(onsubmit, ...content) {
  const submit = (event) => {
    event.preventDefault();
    onsubmit();
  };
  return h("form", { onsubmit: submit }, content);
}

/** `options` are pairs of a value and its label. */
export function choice(label, options, chosen, onchange) {
  const select = h("select",
    { "aria-label": label, "data-spot": label, onchange: () => onchange(select.value) },
    options.map(([value, text]) => h("option", { value, selected: value === chosen }, text)));
  return field(label, select);
}

export function bar(value, most, text) {
  const filled = h("span");
  filled.style.width = `${most > 0 ? (100 * value) / most : 0}%`;
  return h("span.bar", h("span.track", filled), h("span.figure", text));
}

/**
 * Each column is its heading and a function of the row. The first names the row.
 * On a phone, each row of a `wide` table becomes a block of labelled values.
 */
export function table(label, rows, [[title, name], ...columns], { wide = false } = {}) {
  const titles = [title, ...columns.map(([text]) => text)];
  const line = (row) =>
    h("tr", h("th", { scope: "row" }, name(row)),
      columns.map(([text, cell]) => h("td", { "data-label": text }, cell(row))));
  return h(wide ? "div.scroll.wide" : "div.scroll", { tabindex: 0, role: "group", "aria-label": label },
    h("table",
      h("thead", h("tr", titles.map((text) => h("th", { scope: "col" }, text)))),
      h("tbody", rows.map(line))));
}

export function notify(text) {
  const notice = fill(document.querySelector("#notice"), text);
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => fill(notice), NOTICE_MS);
}

/** Resolves to whether the person chose `action`. Leaving the page, as with Back, cancels. */
export function confirmed(question, consequence, action) {
  const dialog = h("dialog", { "aria-label": question },
    h("h2", question),
    h("p", consequence),
    h("div.row.end",
      h("button", { autofocus: true, onclick: () => dialog.close() }, "Cancel"),
      h("button.primary", { onclick: () => dialog.close("yes") }, action)));
  document.body.append(dialog);
  dialog.showModal();
  const open = new AbortController();
  for (const leaving of ["popstate", "pagehide", "locked"]) {
    addEventListener(leaving, () => dialog.close(), { signal: open.signal });
  }
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => {
      open.abort();
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    });
  });
}
