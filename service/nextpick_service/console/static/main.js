// Signing in, and drawing the page that the hash names.

import { current } from "./address.js";
import { fill, h } from "./dom.js";
import { items } from "./items.js";
import { models } from "./models.js";
import { field, form, hint, warning } from "./parts.js";
import { playground } from "./playground.js";
import { region } from "./region.js";
import { results } from "./results.js";
import { get, key } from "./service.js";
import { addPathDescriptions } from "./words.js";

const PAGES = new Map(Object.entries({ playground, items, models, results }));
const main = document.querySelector("main");
const signOut = document.querySelector("#sign-out");

// Safari does not tell the status, and learns of the lock from its first call.
let locked = performance.getEntriesByType("navigation")[0]?.responseStatus === 401;

function show() {
  const { page: named, params } = current();
  const page = PAGES.has(named) ? named : "playground";
  for (const tab of document.querySelectorAll("nav a")) {
    tab.ariaCurrent = tab.hash === `#/${page}` ? "page" : null;
    if (tab.ariaCurrent) document.title = `${tab.textContent} · nextpick`;
  }
  signOut.hidden = !key.get();
  if (locked && !key.get()) return askForKey();
  const content = region(async () => {
    const site = await get("console/api/site");
    addPathDescriptions(site.path_descriptions);
    return [site.warnings.map(warning), PAGES.get(page)(site, params)];
  });
  fill(main, content.node);
  content.refresh();
}

function askForKey(refused = false) {
  const input = h("input", {
    type: "password",
    required: true,
    pattern: "\\s*[!-~]+\\s*",
    title: "A key has only ASCII letters, digits and punctuation.",
    autocomplete: "current-password",
  });
  const enter = () => {
    key.set(input.value.trim());
    show();
  };
  fill(main, h("section.panel.sign-in",
    h("h1", "Sign in"),
    refused && h("p.alert.bad", { role: "alert" }, "That is not an admin key of this service."),
    form(enter, field("Admin key", input), h("button.primary", "Sign in")),
    hint("It is one of ", h("code", "keys.admin"), " in the config. Only this tab keeps it.")));
  input.focus();
}

addEventListener("locked", () => {
  const refused = Boolean(key.get());
  key.forget();
  locked = signOut.hidden = true;
  if (!main.querySelector(".sign-in")) askForKey(refused);
});
addEventListener("hashchange", () => {
  main.focus({ preventScroll: true });
  show();
});
// The first click of a double click redraws the page, so the second would hit something else.
addEventListener("click", (event) => {
  if (event.detail < 2 || !event.target.closest("a, button, .switch")) return;
  event.preventDefault();
  event.stopPropagation();
}, { capture: true });
signOut.addEventListener("click", () => {
  key.forget();
  show();
});
show();
