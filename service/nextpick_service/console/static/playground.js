// The playground: be someone, click, and watch the list. Nothing here is stored or logged.

import { remember } from "./address.js";
import { audience } from "./audience.js";
import { picker } from "./cards.js";
import { curlFor } from "./curl.js";
import { h } from "./dom.js";
import { comparison, recommendations, standing } from "./lists.js";
import { choice, field, form, heading, hint, panel } from "./parts.js";
import { region, retryFailed } from "./region.js";
import { MAX_ROWS, pageRequestOf, rowKinds, wholePage } from "./rows.js";
import { post } from "./service.js";
import { clicks, history, userForm } from "./visitor.js";

const MAX_CLICKS = 50;
const SIZES = ["5", "10", "20", "50"];
const VIEWS = [
  ["", "The list"],
  ["paths", "Paths side by side"],
  ["similar", "Similar to the last click"],
  ["basket", "Similar to all clicks"],
  ["page", "A whole page"],
];
const RELATIONS = [["", "Any"], ["together", "Goes with it"], ["alike", "Could replace it"]];

export function playground(site, params) {
  const state = stateIn(params, site);
  const forms =
    [userForm(state, update), filterForm(site, state, update), contextForm(state, update)];
  const [userBox, filterBox, contextBox] = forms.map(({ node }) => node);
  /** What has been typed and not yet applied counts as soon as anything else is done. */
  const typedIn = (some) => Object.assign({}, ...some.map(({ typed }) => typed()));
  const click = (item) => {
    const { recent } = { ...state, ...typedIn(forms) };
    update({ recent: [...recent, item].slice(-MAX_CLICKS) });
  };
  // This waits for the click and not the blur, which would redraw the list under the pointer.
  const applyTyped = ({ target }) => {
    const changes = typedIn(forms.filter(({ input }) => input !== document.activeElement));
    if (Object.keys(changes).length && !target.closest("select, label")) update(changes);
  };
  const onkeyup = (event) => event.key === "Tab" && applyTyped(event);

  /** Draws only once the filter is known to be good, so that a typo is no failed request. */
  const queryRegion = (draw, onFilterError = () => null) => region(async () => {
    const now = { ...state };
    const error = now.filter && await post("console/api/filter-fault", { text: now.filter });
    return error ? onFilterError(error) : draw(now);
  });
  const badFilter = (error) => h("p.alert.bad", { role: "alert" }, `Filter: ${error}`);
  const list = queryRegion((now) => view(now, site, click, update), badFilter);
  const missing = queryRegion((now) => now.why
    ? explanation(now)
    : hint("Choose one to see its place in the list, or the stage that kept it out."));
  const curl = queryRegion((now) => {
    const [route, request] = callOf(now, site);
    return request ? curlFor(route, request, site.keyed) : hint("It needs a click.");
  });
  // It takes seconds on a large site, so only choosing an item asks for it.
  let wanted = "";
  const wanting = region(() => audience(wanted));
  const want = (item) => {
    wanted = item;
    wanting.refresh();
  };
  const userHistory = region(() => history(state.user));
  const clicked = region(() => clicks(state.recent, (recent) => update({ recent })));
  const options = region(async () => choices(site, state, update));

  function update(changes) {
    const all = { ...typedIn(forms), ...changes };
    Object.assign(state, all);
    remember("playground", state);
    if ("user" in all) userHistory.refresh();
    for (const part of [list, missing, curl, clicked, options]) part.refresh();
    retryFailed();
  }

  for (const part of [list, missing, curl, clicked, options, userHistory, wanting]) part.refresh();
  return [
    heading("Playground", "Click items and watch the list change. Nothing here is stored."),
    h("div.split", { onclick: applyTyped, onkeyup },
      h("div.stack",
        panel("Visitor", userBox, userHistory.node),
        panel("Clicks", picker("Search the catalogue", click), clicked.node)),
      h("div.stack",
        h("section.panel", { "aria-label": "Recommendations" },
          h("div.toolbar", options.node, filterBox, contextBox),
          list.node),
        h("div.pair",
          panel("Why is an item missing?",
            picker("Item to look for", (why) => update({ why }),
              { answer: missing.node, anyId: true })),
          panel("The request", curl.node)),
        panel("Who would want an item?",
          picker("Item to offer", want, { answer: wanting.node })))),
  ];
}

function view(state, site, click, update) {
  if (state.compare === "paths") return comparison(previewOf(state), click, site);
  if (state.compare === "page") return wholePage(state, site, click, update);
  const [route, request] = callOf(state, site);
  if (!request) return hint("Search the catalogue and click an item, to see those similar to it.");
  // An experiment that names no scenario has no variants on /similar.
  const variant = route === "similar" ? "" : state.variant;
  return recommendations(route, { ...request, variant, track: false }, click, site);
}

async function explanation(state) {
  const showsOtherList = showsSimilar(state) || state.compare === "page";
  return [
    await standing(previewOf(state), state.why),
    showsOtherList && hint("This is about the view “The list”, and not the one shown above."),
  ];
}

/** The route and the request of the view. The request is null if it needs a click and has none. */
function callOf(state, site) {
  if (state.compare === "page") return ["page", pageRequestOf(state, site)];
  if (!showsSimilar(state)) return ["recommend", requestOf(state)];
  const { recent, ...request } = requestOf(state);
  const item = state.compare === "basket" ? recent : recent.slice(-1);
  return ["similar", item.length ? { item, relation: state.relation, ...request } : null];
}

const showsSimilar = ({ compare }) => compare === "similar" || compare === "basket";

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
    compare: among("compare", VIEWS.map(([name]) => name)),
    relation: among("relation", RELATIONS.map(([name]) => name)),
    rows: params.getAll("rows").filter((name) => rowKinds(site).has(name)).slice(0, MAX_ROWS),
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
  const isPage = state.compare === "page";
  const hasScenarios = scenarios.length > 0 && !isPage;
  const hasVariants = variants.length > 0 && !isPage && !showsSimilar(state);
  return [
    setting("View", "compare", VIEWS),
    showsSimilar(state) && setting("Relation", "relation", RELATIONS),
    hasScenarios && choice("Scenario", named("None", scenarios), state.scenario,
      (scenario) => update({ scenario, variant: "" })),
    hasVariants && setting("Variant", "variant", named("As assigned", variants)),
    setting("Length", "k", named("Default", SIZES)),
    setting("Seen items", "seen", [["", "Default"], ["hide", "Hide"], ["allow", "Allow"]]),
  ];
}

function filterForm(site, state, update) {
  const [number] = Object.entries(site.attributes).find(([, kind]) => kind === "number") ?? [];
  const [first] = Object.keys(site.attributes);
  const example = number
    ? `{${JSON.stringify(number)}: {"$gte": 10}}`
    : `{${JSON.stringify(first ?? "colour")}: {"$exists": true}}`;
  const apply = () => update({ filter: input.value.trim() });
  const input = h("input.code", {
    value: state.filter, placeholder: example, maxlength: 4000,
    spellcheck: "false", autocapitalize: "off",
  });
  const typed = () => (input.value.trim() === state.filter ? {} : { filter: input.value.trim() });
  const node = form(apply, h("div.row.bottom", field("Filter", input), h("button", "Apply")));
  return { node, input, typed };
}

function contextForm(state, update) {
  const pairs = () => input.value.split(",").map((pair) => pair.trim()).filter(Boolean);
  const apply = () => update({ context: pairs() });
  const isApplied = () => [pairs().join(", "), input.value].includes(state.context.join(", "));
  const typed = () => (isApplied() ? {} : { context: pairs() });
  const input = h("input.code", {
    value: state.context.join(", "), placeholder: "country:DE, device:phone", maxlength: 2000,
    spellcheck: "false", autocapitalize: "off",
  });
  const node = form(apply, h("div.row.bottom", field("Context", input), h("button", "Set")));
  return { node, input, typed };
}
