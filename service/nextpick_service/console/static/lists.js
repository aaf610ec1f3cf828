// What the playground shows of an answer: the list, each path's own, and one item's standing.

import { caption, itemLink, pathColumns, picture } from "./cards.js";
import { fill, h } from "./dom.js";
import { empty, hint, tag, warning } from "./parts.js";
import { cardsFor, get } from "./service.js";
import { counted, describePath } from "./words.js";

const MAX_PATHS = 3;

/** `route` is "recommend" or "similar". */
export async function recommendations(route, request, onclick, site) {
  const answer = await get(route, { ...request, explain: true });
  return list(answer, onclick, route === "similar" ? { title: "Similar items" } : { site });
}

/**
 * Draws one answer, which has either a `title` or the `site`. `spot` tells its entries from those
 * of other lists, to keep the focus.
 */
export async function list(answer, onclick, { title, action, site, spot = "place" }) {
  const cards = await cardsFor(answer.items.flatMap((item) => [item.id, item.why.because]));
  const entry = ({ id, paths, why }, index) => {
    const card = cards.get(id);
    const details = itemLink(card, "Details");
    details.ariaLabel = `Details of ${card.title}`;
    return h("li",
      h("button.entry", { "data-spot": `${spot} ${index}`, onclick: () => onclick(id) },
        h("span.rank", index + 1),
        picture(card),
        caption(card, because(id, why, cards))),
      sources(paths, why),
      details);
  };
  return [
    about(answer, { title, action, site }),
    answer.items.length
      ? h("ol.picks", answer.items.map(entry))
      : empty("No item is eligible", "Loosen the filter, or allow seen items."),
  ];
}

export async function comparison(request, onclick, site) {
  const { served, items_by_path: byPath, degraded } = await get("console/api/paths", request);
  const kept = new Set(served.items.map((item) => item.id));
  const lists = [["served", [...kept]], ...Object.entries(byPath)];
  const cards = await cardsFor(lists.flatMap(([, ids]) => ids));
  const entries = (name, ids) => ids.map((id, index) =>
    h(kept.has(id) ? "button.line.kept" : "button.line",
      { "data-spot": `${name} ${index}`, title: cards.get(id).title, onclick: () => onclick(id) },
      cards.get(id).title));
  return [
    about({ ...served, degraded: [...new Set([...served.degraded, ...degraded])] }, { site }),
    hint("Each path on its own, with the filters but no pins or other rules. ",
      "Items in bold are in the list that is served."),
    pathColumns(lists.map(([name, ids]) => [name, entries(name, ids)])),
  ];
}

export async function standing(request, item) {
  const answer = await get("explain", { ...request, item });
  const { rank, stage, reason, why } = answer;
  const cards = await cardsFor([item, why.because]);
  const outcome = rank ? tag(`place ${rank}`, "good") : tag(stage, "warn");
  // If another variant of the product is shown, `why` is about that one.
  const isOffered = Object.keys(why.ranks).length > 0 && !answer.shown_instead;
  return h("div.standing", { role: "status" },
    h("p", itemLink(cards.get(item)), " ", outcome),
    h("p", reason),
    rank ? because(item, why, cards) : isOffered && inItsFavour(item, why, cards),
    (rank || isOffered) && sources(Object.keys(why.ranks), why, Infinity));
}

/** What speaks for a missing item, worded so that it does not read as the cause of its absence. */
function inItsFavour(item, why, cards) {
  const link = why.because && (why.because === item
    ? "the user has chosen it before"
    : `it goes with “${cards.get(why.because).title}” in the user's history`);
  const points = [link, ...why.reasons].filter(Boolean);
  return points.length > 0 && h("span.because", `In its favour: ${points.join(", ")}.`);
}

/** An answer's `personalized` says that the user is known, even if no personal path was asked. */
const isPersonal = (items, site) =>
  items.some(({ paths }) => paths.some((path) => !site.non_personal_paths.includes(path)));

/** A list with a `title` is not the personal one, or is one row among others. */
function about({ items, model, experiment, variant, degraded }, { title, action, site }) {
  return [
    h("div.row.about",
      h("h2", title ?? "Recommended"),
      action,
      !title && (isPersonal(items, site) ? tag("Personal", "good") : tag("Not personal")),
      variant && tag(`${experiment}: ${variant}`),
      h("span.details", `Version ${model}`)),
    degraded.length > 0 && warning(`This answer is degraded: ${degraded.join(", ")}.`),
  ];
}

function because(item, why, cards) {
  const reasons = why.reasons.join(", ").replace(/^./, (first) => first.toUpperCase());
  if (!why.because) return reasons ? h("span.because", reasons) : null;
  const source = h("em", cards.get(why.because).title);
  const cause = why.because === item ? "Chosen before" : ["Because of ", source];
  return h("span.because", cause, reasons ? ` · ${reasons}` : null);
}

/** The rules that placed an item, and the paths that found it, by its rank in each. */
function sources(found, { ranks, rules }, limit = MAX_PATHS) {
  const named = (path) => (path in ranks ? `${path} #${ranks[path]}` : path);
  const paths = [...found].sort((a, b) => (ranks[a] ?? 0) - (ranks[b] ?? 0));
  const toggle = h("button.tag", { onclick: () => draw(toggle.ariaExpanded !== "true") });
  const pathTags = paths.map((path) => h("span.tag", { title: describePath(path) }, named(path)));
  const rest = pathTags.slice(limit);
  function draw(isOpen) {
    for (const pathTag of rest) pathTag.hidden = !isOpen;
    toggle.ariaExpanded = String(isOpen);
    toggle.ariaLabel = isOpen ? "Fewer paths" : `+${counted(rest.length, "more path")}`;
    fill(toggle, isOpen ? "Fewer" : `+${rest.length}`);
  }
  draw(false);
  const ruleTags = rules.map((rule) => tag(rule, "warn"));
  return h("span.tags", ruleTags, pathTags, rest.length > 0 && toggle);
}
