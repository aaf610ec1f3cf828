// What the playground shows of an answer: the list, each path's own, and one item's standing.

import { caption, itemLink, pathColumns, picture } from "./cards.js";
import { h } from "./dom.js";
import { empty, hint, tag, warning } from "./parts.js";
import { cardsFor, get } from "./service.js";
import { describePath } from "./words.js";

const MAX_PATHS = 3;

/** `route` is "recommend" or "similar". */
export async function recommendations(route, request, onclick) {
  const answer = await get(route, { ...request, explain: true });
  return list(answer, onclick, route === "similar" ? { title: "Similar items" } : {});
}

/** Draws one answer. `spot` tells its entries from those of other lists, to keep the focus. */
export async function list(answer, onclick, { title, action, spot = "place" }) {
  const cards = await cardsFor(answer.items.flatMap((item) => [item.id, item.why.because]));
  const entry = ({ id, paths, why }, index) => {
    const card = cards.get(id);
    const details = itemLink(card, "Details");
    details.ariaLabel = `Details of ${card.title}`;
    return h("li",
      h("button.entry", { "data-spot": `${spot} ${index}`, onclick: () => onclick(id) },
        h("span.rank", index + 1),
        picture(card),
        caption(card, because(id, why, cards)),
        h("span.tags", sources(paths, why))),
      details);
  };
  return [
    about(answer, title, action),
    answer.items.length
      ? h("ol.picks", answer.items.map(entry))
      : empty("No item is eligible", "Loosen the filter, or allow seen items."),
  ];
}

export async function comparison(request, onclick, site) {
  const [served, ...byPath] = await Promise.all(
    [[], ...site.paths].map((paths) => get("recommend", { ...request, paths })));
  const idsIn = (answer) => answer.items.map((item) => item.id);
  const cards = await cardsFor([served, ...byPath].flatMap(idsIn));
  const kept = new Set(idsIn(served));
  const entries = (name, answer) => idsIn(answer).map((id, index) =>
    h(kept.has(id) ? "button.line.kept" : "button.line",
      { "data-spot": `${name} ${index}`, title: cards.get(id).title, onclick: () => onclick(id) },
      cards.get(id).title));
  const column = (name, answer) => [name, entries(name, answer)];
  return [
    about(served),
    hint("Each path on its own. Items in bold are in the list that is served."),
    pathColumns([
      column("served", served),
      ...site.paths.map((name, index) => column(name, byPath[index])),
    ]),
  ];
}

export async function standing(request, item) {
  const { rank, stage, reason, why } = await get("explain", { ...request, item });
  const cards = await cardsFor([item, why.because]);
  const outcome = rank ? tag(`place ${rank}`, "good") : tag(stage, "warn");
  return h("div.standing", { role: "status" },
    h("p", itemLink(cards.get(item)), " ", outcome),
    h("p", reason),
    because(item, why, cards),
    h("p.tags", sources(Object.keys(why.ranks), why, Infinity)));
}

/** A list with a `title` is not the personal one, or is one row among others. */
function about({ personalized, model, experiment, variant, degraded }, title, action) {
  return [
    h("div.row.about",
      h("h2", title ?? "Recommended"),
      action,
      !title && (personalized ? tag("Personal", "good") : tag("Not personal yet")),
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
  const rest = paths.slice(limit).map(named);
  return [
    rules.map((rule) => tag(rule, "warn")),
    paths.slice(0, limit).map((path) =>
      h("span.tag", { title: describePath(path) }, named(path))),
    rest.length > 0 && h("span.tag", { title: rest.join(", ") }, `+${rest.length}`),
  ];
}
