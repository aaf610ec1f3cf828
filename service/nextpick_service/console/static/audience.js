// The users who are most likely to want an item.

import { link } from "./address.js";
import { itemLink } from "./cards.js";
import { h } from "./dom.js";
import { hint, table } from "./parts.js";
import { cardsFor, post } from "./service.js";

const SHOWN_USERS = 10;

export async function audience(item) {
  if (!item) return hint("Choose one to see the users in whose own lists it stands highest.");
  const [{ users }, cards] = await Promise.all([
    post("audience", { item, k: SHOWN_USERS }),
    cardsFor([item]),
  ]);
  const visit = ({ user }) => h("a", { href: link("playground", { user, why: item }) }, user);
  const place = ({ position }) => position ?? "Beyond 100";
  return [
    h("p", itemLink(cards.get(item))),
    users.length
      ? table("Audience", users, [["User", visit], ["Place in their list", place]])
      : hint("Every known user has had it or dislikes it."),
  ];
}
