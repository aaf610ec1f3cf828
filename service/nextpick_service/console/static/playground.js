// The playground: be someone, click, and watch the list. Nothing here is stored or logged.

import { remember } from "./address.js";
import { picker } from "./cards.js";
import { curlFor } from "./curl.js";
import { h } from "./dom.js";
import { comparison, recommendations, standing } from "./lists.js";
import { choice, field, form, heading, hint, panel } from "./parts.js";
import { region } from "./region.js";
import { post } from "./service.js";
import { clicks, history, userForm } from "./visitor.js";

const MAX_CLICKS = 50;
const SIZES = ["5", "10", "20", "50"];

export function playground(site, params) {
  const state = stateIn(params, site);
  const click = (item) => update({ recent: [...state.recent, item].slice(-MAX_CLICKS) });

  /** Draws only once the filter is known to be good, so that a typo is no failed request. */
  const queryRegion = (draw, onFilterError = () => null) => region(async () => {
    const now = { ...state };
    const error = now.filter && await post("console/api/filter-fault", { text: now.filter });
    return error ? onFilterError(error) : draw(now);
  });
  const badFilter = (error) => h("p.alert.bad", { role: "alert" }, `Filter: ${error}`);
  const list = queryRegion((now) =>
    (now.compare ? comparison : recommendations)(previewOf(now), click, site), badFilter);
  const missing = queryRegion((now) => now.why
    ? standing(previewOf(now), now.why)
    : hint("Choose one to see its place in the list, or the stage that kept it out."));
  const curl = queryRegion((now) => curlFor(requestOf(now), site.keyed));
  const userHistory = region(() => history(state.user));
  const clicked = region(() => clicks(state.recent, (recent) => update({ recent })));
  const options = region(async () => choices(site, state, update));

  function update(changes) {
    Object.assign(state, changes);
    remember("playground", state);
    if ("user" in changes) userHistory.refresh();
    for (const part of [list, missing, curl, clicked, options]) part.refresh();
  }

  for (const part of [list, missing, curl, clicked, options, userHistory]) part.refresh();
  return [
    heading("Playground", "Click items and watch the list change. Nothing here is stored."),
    h("div.split",
      h("div.stack",
        panel("Visitor",
          userForm(state.user, (user) => update({ user, recent: [] })), userHistory.node),
        panel("Clicks", picker("Search the catalogue", click), clicked.node)),
      h("div.stack",
        h("section.panel", { "aria-label": "Recommendations" },
          h("div.toolbar", options.node, filterForm(site, state.filter, update),
            contextForm(state.context, update)),
          list.node),
        h("div.pair",
          panel("Why is an item missing?",
            picker("Item to look for", (why) => update({ why })), missing.node),
          panel("The request", curl.node)))),
  ];
}

/** A link may be older than the config, so what the site no longer has is dropped. */
function stateIn(params, site) {
  const among = (name, known) => (known.includes(params.get(name)) ? params.get(name) : "");
  const scenario = among("scenario", site.scenarios.map(({ name }) => name).filter(Boolean));
  return {
    user: params.get("user") ?? "",
    recent: params.getAll("recent").filter(Boolean).slice(-MAX_CLICKS),
    scenario,
    variant: among("variant", variantsOf(site, scenario)),
    k: among("k", SIZES),
    seen: among("seen", ["hide", "allow"]),
    filter: params.get("filter") ?? "",
    context: params.getAll("context").filter(Boolean),
    compare: among("compare", ["paths"]),
    why: params.get("why") ?? "",
  };
}

const variantsOf = (site, name) =>
  site.scenarios.find((scenario) => (scenario.name ?? "") === name).variants;

const requestOf = ({ user, scenario, k, seen, filter, context, recent }) =>
  ({ user, scenario, k, seen, filter, context, recent });

const previewOf = (state) => ({ ...requestOf(state), variant: state.variant, track: false });

function choices(site, state, update) {
  const named = (blank, names) => [["", blank], ...names.map((name) => [name, name])];
  const setting = (label, name, options) =>
    choice(label, options, state[name], (value) => update({ [name]: value }));
  const scenarios = site.scenarios.slice(1).map(({ name }) => name);
  const variants = variantsOf(site, state.scenario);
  return [
    setting("View", "compare", [["", "The list"], ["paths", "Paths side by side"]]),
    scenarios.length > 0 && choice("Scenario", named("None", scenarios), state.scenario,
      (scenario) => update({ scenario, variant: "" })),
    variants.length > 0 && setting("Variant", "variant", named("As assigned", variants)),
    setting("Length", "k", named("Default", SIZES)),
    setting("Seen items", "seen", [["", "Default"], ["hide", "Hide"], ["allow", "Allow"]]),
  ];
}

function filterForm(site, value, update) {
  const [number] = Object.entries(site.attributes).find(([, kind]) => kind === "number") ?? [];
  const [first] = Object.keys(site.attributes);
  const example = number
    ? `{${JSON.stringify(number)}: {"$gte": 10}}`
    : `{${JSON.stringify(first ?? "colour")}: {"$exists": true}}`;
  const apply = () => update({ filter: input.value.trim() });
  const input = h("input.code", {
    value, placeholder: example, maxlength: 4000, spellcheck: "false", autocapitalize: "off",
  });
  return form(apply, h("div.row.bottom", field("Filter", input), h("button", "Apply")));
}

function contextForm(pairs, update) {
  const apply = () =>
    update({ context: input.value.split(",").map((pair) => pair.trim()).filter(Boolean) });
  const input = h("input.code", {
    value: pairs.join(", "), placeholder: "country:DE, device:phone", maxlength: 2000,
    spellcheck: "false", autocapitalize: "off",
  });
  return form(apply, h("div.row.bottom", field("Context", input), h("button", "Set")));
}
