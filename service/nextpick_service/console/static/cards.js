// Showing items, and finding them.

import { link } from "./address.js";
import { h } from "./dom.js";
import { field, form, hint, tag } from "./parts.js";
import { region } from "./region.js";
import { get } from "./service.js";
import { describePath } from "./words.js";

const TYPING_MS = 150;
const MORE_MATCHES = 30;
const MAX_MATCHES = 300;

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

export const stateTags = (card) => card.states.map(({ name }) => tag(name, "warn"));

export const caption = (card, ...more) =>
  h("span.caption",
    h("span.title", card.title, stateTags(card)),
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

/**
 * A search box. `entry(card)` draws a match, and `otherwise(text)` is offered if there is none.
 * With `browse`, a blank lists the top items. With `deleted`, deleted items are found too.
 */
export function finder({
  label, entry, count, text = "", browse = false, deleted = false, otherwise, ontype, onsearch,
}) {
  let timer;
  let shownCount = count;
  const showMore = () => {
    shownCount = Math.min(shownCount + MORE_MATCHES, MAX_MATCHES);
    matches.refresh();
  };
  const matches = region(async () => {
    const [q, k] = [input.value.trim(), shownCount];
    if (!q && !browse) return null;
    const { cards, has_more: hasMore } = await get("console/api/search", { q, k, deleted });
    if (!cards.length && !hasMore) {
      if (!q) return hint("There are no items.");
      return [hint(`No title or ID matches “${q}”.`), otherwise?.(q)];
    }
    const isFull = cards.length === k;
    const more = { onclick: showMore, "data-spot": "more" };
    return [
      h("ul.matches", cards.map((card) => h("li", entry(card)))),
      hasMore && h("div.row",
        hint(isFull ? "There are more." : "Not every title was checked. Add a rarer word."),
        isFull && k < MAX_MATCHES && h("button.small", more, "Show more")),
    ];
  });
  const search = () => {
    clearTimeout(timer);
    if (input.isConnected) onsearch?.(input.value);
    return matches.refresh();
  };
  const oninput = () => {
    clearTimeout(timer);
    shownCount = count;
    ontype?.(input.value.trim());
    timer = setTimeout(search, TYPING_MS);
  };
  const input = h("input", {
    type: "search", value: text, placeholder: "Title or ID", maxlength: 512, oninput,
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
    const isCurrent = input.value === typed && !matches.node.hasAttribute("aria-busy");
    if (input.isConnected && isCurrent) matches.node.querySelector(".entry")?.click();
  };
  const clear = () => {
    input.value = "";
    input.focus();
    shownCount = count;
    ontype?.("");
    search();
  };
  matches.refresh();
  const node = h("div.finder", { onkeydown }, form(takeFirst, field(label, input)), matches.node);
  return { node, clear, refresh: matches.refresh };
}

/**
 * A search box that hands the chosen item's ID to `onpick`. The `answer` about the last item is
 * hidden while another is looked for. With `anyId`, a deleted or unknown item can be chosen too.
 */
export function picker(label, onpick, { answer, anyId = false } = {}) {
  const choose = (item, ...content) => {
    const onclick = () => {
      box.clear();
      onpick(item);
    };
    return h("button.entry", { onclick, "data-spot": `match ${item}` }, content);
  };
  const box = finder({
    label,
    count: 6,
    deleted: anyId,
    entry: (card) => choose(card.id, picture(card), caption(card)),
    otherwise: (text) => anyId && choose(text, `Ask about the ID “${text}”`),
    ontype: (text) => answer?.toggleAttribute("hidden", Boolean(text)),
  });
  return [box.node, answer];
}
