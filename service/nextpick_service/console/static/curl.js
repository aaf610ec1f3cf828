// The playground's request as a command for a POSIX shell.

import { h } from "./dom.js";
import { hint, notify } from "./parts.js";
import { queryOf } from "./service.js";

const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;

function command(request, keyed) {
  return [
    `curl -G ${quoted(new URL("recommend", location.href).href)}`,
    ...(keyed ? ['-H "Authorization: Bearer $NEXTPICK_KEY"'] : []),
    ...[...queryOf(request)].map((pair) => `--data-urlencode ${quoted(pair.join("="))}`),
  ].join(" \\\n  ");
}

export function curlFor(request, keyed) {
  const text = h("pre", command(request, keyed));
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
