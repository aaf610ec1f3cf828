// A page's state is in the URL's hash, such as #/items?item=42, so it can be linked and left.

import { queryOf } from "./service.js";

export function link(page, state = {}) {
  const query = String(queryOf(state));
  return `#/${page}${query && "?"}${query}`;
}

export function current() {
  const [, page, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/);
  return { page, params: new URLSearchParams(query) };
}

/** For a page that redraws itself. Back then undoes the step, unless it is to `replace`. */
export function remember(page, state, { replace = false } = {}) {
  const hash = link(page, state);
  if (hash !== location.hash) history[replace ? "replaceState" : "pushState"](null, "", hash);
}
