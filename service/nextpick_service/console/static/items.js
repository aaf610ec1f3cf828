// The items page: what is known of an item, and how each model sees it.

import { link, remember } from "./address.js";
import { caption, finder, itemLink, pathColumns, picture } from "./cards.js";
import { fill, h } from "./dom.js";
import { bar, empty, definitions, heading, hint, notify, panel, warning } from "./parts.js";
import { region } from "./region.js";
import { cardsFor, get, patch } from "./service.js";
import { counted, dayOrMoment, moment, share, short, integer } from "./words.js";

const NEIGHBOURS = 6;
const SHOWN_COORDINATES = 4;

export function items(site, params) {
  const state = { q: params.get("q") ?? "", item: params.get("item") ?? "" };
  const report = region(() => describe(site, state.item, search.refresh), "div.stack");
  const entry = (card) => {
    const onclick = (event) => {
      if (event.metaKey || event.ctrlKey || event.shiftKey) return;
      event.preventDefault();
      remember("items", Object.assign(state, { item: card.id }));
      search.node.querySelector("[aria-current]")?.removeAttribute("aria-current");
      event.currentTarget.ariaCurrent = "true";
      report.refresh().then(() => report.node.querySelector("h2")?.scrollIntoView(false));
    };
    const href = link("items", { item: card.id });
    const chosen = card.id === state.item && "true";
    const options = { href, onclick, "aria-current": chosen, "data-spot": `match ${card.id}` };
    return h("a.entry", options, picture(card), caption(card));
  };
  const onsearch = (q) => remember("items", Object.assign(state, { q }), { replace: true });
  const search = finder({
    label: "Search the catalogue", entry, count: 30, text: state.q, browse: true, deleted: true,
    onsearch,
  });
  report.refresh();
  return [
    heading("Items", `${counted(site.items, "item")}. Those with the most events come first.`),
    h("div.split", h("section.panel.browser", search.node), report.node),
  ];
}

async function describe(site, item, onedit) {
  if (!item) {
    return empty("Choose an item", "See its attributes and its neighbours, or hide it.");
  }
  const { card, record, events, weights } = await get("console/api/item", { item });
  if (!record) return empty(`There is no item “${item}”`, reasonsOf(card));
  const status = h("div.status", statusOf(card));
  const showEdit = (edited) => {
    fill(status, statusOf(edited));
    onedit();
  };
  return [
    h("section.panel.item",
      picture(card),
      h("div.caption",
        h("h2", card.title),
        h("p.muted", `#${card.id} · ${counted(events, "event")} in training`),
        h("a", { href: link("playground", { recent: card.id }) }, "Click it in the playground")),
      hideSwitch(record, showEdit),
      status),
    h("div.pair",
      panel("Attributes", attributes(record, site)),
      panel("EGES's attribute weights", shares(weights))),
    panel("Neighbours in each model", await neighbours(site, item)),
  ];
}

const reasonsOf = (card) => card.states.map(({ reason }) => reason).join(" ");
const statusOf = (card) =>
  card.states.length > 0 && warning(`It is not recommended. ${reasonsOf(card)}`);

function outcomeOf(card, hidden) {
  if (!card.states.length) return "It can be recommended again.";
  if (hidden) return "Hidden. It is recommended to nobody.";
  return `It is still not recommended. ${reasonsOf(card)}`;
}

/** `onedit` gets the item's card as it is after the change. */
function hideSwitch(record, onedit) {
  let saving = false;
  async function onchange() {
    const hidden = input.checked;
    let isSaved = false;
    saving = true;
    try {
      await patch("items", { id: record.id, hidden });
      isSaved = true;
      const { card } = await get("console/api/item", { item: record.id });
      notify(outcomeOf(card, hidden));
      onedit(card);
    } catch (error) {
      if (!isSaved) input.checked = !hidden;
      notify(isSaved ? `The change is saved. ${error.message}` : error.message);
    }
    saving = false;
  }
  const onclick = (event) => saving && event.preventDefault();
  const input = h("input", {
    type: "checkbox", role: "switch", checked: record.hidden, onclick, onchange,
  });
  return h("label.switch", input, "Hide from all lists");
}

function attributes(record, site) {
  const inWords = (name, value) => {
    if (site.attributes[name] === "date") return dayOrMoment(value);
    if (site.attributes[name] !== "vector") return [value].flat().join(", ");
    const first = value.slice(0, SHOWN_COORDINATES).map(short).join(", ");
    return `${first}, … (${integer(value.length)} numbers)`;
  };
  const pairs = Object.entries(record.attributes).map((pair) => [pair[0], inWords(...pair)]);
  if (record.published) pairs.push(["Published", moment(record.published)]);
  if (record.available_from) pairs.push(["Available from", moment(record.available_from)]);
  if (record.available_until) pairs.push(["Available until", moment(record.available_until)]);
  if (!pairs.length) return hint("It has none. Train with --items, or use PUT /items.");
  return definitions(pairs);
}

function shares(weights) {
  if (!weights.length) return hint("This version has no EGES model.");
  return [
    definitions(weights.map((weight) =>
      [weight.attribute ?? "Its own ID", bar(weight.share, 1, share(weight.share))])),
    hint("The share of each in this item's vector."),
  ];
}

async function neighbours(site, item) {
  const paths = site.neighbour_paths;
  const answers = await Promise.all(
    paths.map((path) => get("similar", { item, paths: path, k: NEIGHBOURS, track: false })));
  const cards = await cardsFor(answers.flatMap((answer) => answer.items.map(({ id }) => id)));
  const links = (answer) => answer.items.map(({ id }) => itemLink(cards.get(id)));
  return pathColumns(paths.map((path, index) => [path, links(answers[index])]));
}
