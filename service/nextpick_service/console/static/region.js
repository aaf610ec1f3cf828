// A part of the page that loads. Only its newest request may draw.

import { fill, h } from "./dom.js";
import { Locked } from "./service.js";

/** The `refresh` of each region that shows a failure, by its node. */
const failed = new WeakMap();

/** An outage fails several regions at once, so they are all tried again together. */
export function retryFailed() {
  for (const node of document.querySelectorAll(".region")) failed.get(node)?.();
}

/** `draw` fetches what it needs and gives the content. `refresh()` runs it. */
export function region(draw, selector = "div") {
  const node = h(`${selector}.region`, { tabindex: -1 }, h("p.loading", "Loading…"));
  let newest = 0;

  async function refresh() {
    const request = ++newest;
    node.setAttribute("aria-busy", "true");
    failed.delete(node);
    const content = await draw().catch((error) => {
      if (request === newest) failed.set(node, refresh);
      return failure(error);
    });
    if (request !== newest) return;
    keepingFocus(node, () => fill(node, content));
    node.removeAttribute("aria-busy");
  }

  return { node, refresh };
}

function failure(error) {
  if (error instanceof Locked) return null;
  const again = h("button", { onclick: retryFailed }, "Try again");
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
