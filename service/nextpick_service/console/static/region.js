// A part of the page that loads. Only its newest request may draw.

import { fill, h } from "./dom.js";
import { Locked } from "./service.js";

/** `draw` fetches what it needs and gives the content. `refresh()` runs it. */
export function region(draw, selector = "div") {
  const node = h(`${selector}.region`, { tabindex: -1 }, h("p.loading", "Loading…"));
  let newest = 0;

  async function refresh() {
    const request = ++newest;
    node.setAttribute("aria-busy", "true");
    const content = await draw().catch((error) => failure(error, refresh));
    if (request !== newest) return;
    keepingFocus(node, () => fill(node, content));
    node.removeAttribute("aria-busy");
  }

  return { node, refresh };
}

function failure(error, retry) {
  if (error instanceof Locked) return null;
  const again = h("button", { onclick: retry }, "Try again");
  return h("div.alert.bad", { role: "alert" }, h("span", error.message), again);
}

/** Focus passes to the new element that has the old one's `data-spot`, or else to the region. */
function keepingFocus(node, change) {
  const before = node.contains(document.activeElement) && document.activeElement;
  change();
  if (!before) return;
  const spots = [...node.querySelectorAll("[data-spot]")];
  const successor = spots.find((spot) => spot.dataset.spot === before.dataset.spot) ?? node;
  successor.focus({ preventScroll: true });
}
