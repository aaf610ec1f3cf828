// Showing items, and finding them.

import { link } from "./address.js";
import { h } from "./dom.js";
import { field, form, hint, tag } from "./parts.js";
import { region } from "./region.js";
import { get } from "./service.js";
import { describePath } from "./words.js";

const TYPING_MS = 150;

export const itemLink = (card, text = card.title) =>
  h("a", { href: link("items", { item: card.id }), title: card.title }, text);

/** The item's picture, over its initial, which shows if there is none or it does not load. */
export function picture(card) {
  const initial = card.title.match(/[\p{L}\p{N}]/u)?.[0].toUpperCase() ?? "·";
  const onerror = (event) => event.target.remove();
  const image = card.picture && h("img", { loading: "lazy", alt: "", onerror, src: card.picture });
  const node = h("span.picture", { "aria-hidden": "true" }, initial, image);
  const hue = [...card.id].reduce((sum, char) => (sum * 47 + char.codePointAt(0)) % 360, 0);
  node.style.setProperty("--hue", hue);
  return node;
}

export const caption = (card, ...more) =>
  h("span.caption",
    h("span.title", card.title, card.hidden && tag("hidden", "warn")),
    h("span.details", [`#${card.id}`, ...card.details].join(" · ")),
    more);

/** From pairs of a path and its entries. The paths that have none share one line. */
export function pathColumns(lists) {
  const column = ([path, entries]) =>
    entries.length > 0 && h("section.column", { "aria-label": path },
      h("h3", path), hint(describePath(path)), h("ol", entries.map((entry) => h("li", entry))));
  const idle = lists.filter(([, entries]) => !entries.length).map(([path]) => path);
  return [
    h("div.columns", lists.map(column)),
    idle.length > 0 && hint(`Nothing from: ${idle.join(", ")}.`),
  ];
}

/** A search box. `entry(card)` draws a match. With `browse`, a blank lists the top items. */
export function finder({ label, entry, count, text = "", browse = false, onsearch }) {
  let timer;
  const matches = region(async () => {
    const q = input.value.trim();
    if (!q && !browse) return null;
    const cards = await get("console/api/search", { q, k: count });
    if (!cards.length) return hint(q ? `No title or ID matches “${q}”.` : "There are no items.");
    return h("ul.matches", cards.map((card) => h("li", entry(card))));
  });
  const search = () => {
    clearTimeout(timer);
    if (input.isConnected) onsearch?.(input.value);
    return matches.refresh();
  };
  const oninput = () => {
    clearTimeout(timer);
    timer = setTimeout(search, TYPING_MS);
  };
  const input = h("input", {
    type: "search", value: text, placeholder: "Title or ID", maxlength: 200, oninput,
  });
  const entries = () => [...matches.node.querySelectorAll("a, button")];
  const onkeydown = (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!step) return;
    event.preventDefault();
    const stops = [input, ...entries()];
    stops[stops.indexOf(event.target) + step]?.focus();
  };
  const takeFirst = async () => {
    const typed = input.value;
    await search();
    if (input.isConnected && input.value === typed) entries()[0]?.click();
  };
  const clear = () => {
    input.value = "";
    input.focus();
    search();
  };
  matches.refresh();
  const node = h("div.finder", { onkeydown }, form(takeFirst, field(label, input)), matches.node);
  return { node, clear, refresh: matches.refresh };
}

/** A search box that hands the chosen item's ID to `onpick`. */
export function picker(label, onpick) {
  const entry = (card) => {
    const onclick = () => {
      box.clear();
      onpick(card.id);
    };
    return h("button.entry", { onclick }, picture(card), caption(card));
  };
  const box = finder({ label, entry, count: 6 });
  return box.node;
}
