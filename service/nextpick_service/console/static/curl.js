// The playground's request as a command for a POSIX shell.

import { h } from "./dom.js";
import { hint, notify } from "./parts.js";
import { queryOf } from "./service.js";

const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;

/** A page is posted as JSON, and any other request is a query string. */
function command(route, request, keyed) {
  const url = quoted(new URL(route, location.href).href);
  const fields = route === "page"
    ? ["-H 'Content-Type: application/json'", `-d ${quoted(JSON.stringify(request))}`]
    : [...queryOf(request)].map((pair) => `--data-urlencode ${quoted(pair.join("="))}`);
  return [
    route === "page" ? `curl ${url}` : `curl -G ${url}`,
    ...(keyed ? ['-H "Authorization: Bearer $NEXTPICK_KEY"'] : []),
    ...fields,
  ].join(" \\\n  ");
}

export function curlFor(route, request, keyed) {
  const text = h("pre", command(route, request, keyed));
  async function copy() {
    try {
      await navigator.clipboard.writeText(text.textContent);
      notify("Copied.");
    } catch {
      // Browsers offer the clipboard only over HTTPS and on localhost.
      getSelection().selectAllChildren(text);
      notify("The command is selected. Press Ctrl-C or ⌘C to copy it.");
    }
  }
  return [
    text,
    h("div.row",
      h("button", { onclick: copy, "data-spot": "copy" }, "Copy as curl"),
      hint("As your site would send it, so its list is logged.")),
  ];
}
