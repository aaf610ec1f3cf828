// Who the playground asks for: a user with their history, and the clicks made here.

import { itemLink } from "./cards.js";
import { h } from "./dom.js";
import { field, form, hint, notify } from "./parts.js";
import { cardsFor, get } from "./service.js";
import { counted, date, dayOrMoment } from "./words.js";

const DATE = /^\d{4}-(0[1-9]|1[0-2])-(0[1-9]|[12]\d|3[01])(T[\d:.]+Z)?$/;

/** `typed()` gives the change that has been typed but not loaded, if any. */
export function userForm(state, update) {
  let turn = 0;
  const input = h("input", { value: state.user, placeholder: "A stranger", maxlength: 512 });
  const become = (user) => {
    turn++;
    input.value = user;
    update({ user, recent: [] });
  };
  // An ID that came from the service or a link may really end in a space, so it is left alone.
  const typedUser = () => (input.value === state.user ? state.user : input.value.trim());
  const typed = () => (typedUser() === state.user ? {} : { user: typedUser(), recent: [] });
  async function draw() {
    const thisTurn = ++turn;
    try {
      const user = await get("console/api/random-user");
      if (thisTurn !== turn || !input.isConnected) return;
      if (user === null) notify("This version has learned from no users.");
      else become(user);
    } catch (error) {
      notify(error.message);
    }
  }
  const node = form(() => become(typedUser()),
    h("div.row.bottom", field("User ID", input), h("button", "Load")),
    h("div.row",
      h("button", { type: "button", onclick: draw }, "Random user"),
      h("button", { type: "button", onclick: () => become("") }, "Stranger")));
  return { node, input, typed };
}

export async function history(user) {
  if (!user) return hint("A stranger has no history, so the list starts with what is popular.");
  const { count, latest, attributes } = await get("console/api/history", { user });
  const cards = await cardsFor(latest.map((event) => event.item));
  const inWords = (value) => (DATE.test(value) ? dayOrMoment(value) : [value].flat().join(", "));
  const attributeTexts =
    Object.entries(attributes).map(([name, value]) => `${name} ${inWords(value)}`);
  const entry = (event) =>
    h("li", itemLink(cards.get(event.item)), h("span.details", describeEvent(event)));
  return [
    attributeTexts.length > 0 && hint(attributeTexts.join(" · ").slice(0, 300)),
    hint(count ? `${counted(count, "event")}, the latest first:` : "This user has no events."),
    h("ul.lines", latest.map(entry)),
  ];
}

/** Only the value tells a return from a sale in some logs, or a low rating from a high one. */
function describeEvent({ type, value, time }) {
  const kind = value === null ? type : `${type ?? "value"} ${value}`;
  return [kind, time && date(time)].filter(Boolean).join(" · ");
}

export async function clicks(recent, onchange) {
  if (!recent.length) return hint("None yet. Search, or click an item in the list.");
  const cards = await cardsFor(recent);
  const entry = (item, position) => {
    const card = cards.get(item);
    const remove = {
      "aria-label": `Remove ${card.title}`,
      "data-spot": `remove ${position}`,
      onclick: () => onchange(recent.filter((_, index) => index !== position)),
    };
    return h("li", itemLink(card), h("button.quiet.small", remove, "×"));
  };
  return [
    h("ul.lines", recent.map(entry).reverse()),
    h("button", { onclick: () => onchange([]) }, "Clear clicks"),
  ];
}
