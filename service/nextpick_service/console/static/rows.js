// The playground's whole page: several rows from one call, with no product in two of them.

import { h } from "./dom.js";
import { list } from "./lists.js";
import { choice, hint } from "./parts.js";
import { post } from "./service.js";

export const MAX_ROWS = 20;
const ROW_LENGTH = 5;
const SCENARIO_PREFIX = "scenario:";
const USUAL_ROWS = ["personal", "together", "scenario:trending", "scenario:best_sellers"];

/** A Map from the name of each row that a page may have to its title and its fields. */
export function rowKinds(site) {
  const scenarios = site.scenarios.slice(1).map(({ name }) =>
    [SCENARIO_PREFIX + name, { title: name, fields: { scenario: name } }]);
  const similar = (title, relation) => ({ title, fields: { relation }, needsItem: true });
  return new Map([
    ["personal", { title: "Recommended", fields: {} }],
    ["similar", similar("Similar to the last click")],
    ["together", similar("Goes with the last click", "together")],
    ["alike", similar("Could replace the last click", "alike")],
    ...scenarios,
  ]);
}

/** The chosen rows, or else the usual ones. A row about the last click waits for a click. */
function rowsOf(state, site) {
  const kinds = rowKinds(site);
  const names = state.rows.length ? state.rows : USUAL_ROWS.filter((name) => kinds.has(name));
  return names.map((name) => {
    const kind = kinds.get(name);
    return { ...kind, name, isWaiting: kind.needsItem && !state.recent.length };
  });
}

/** The body of POST /page, or null if no row can be asked for. JSON leaves out `undefined`. */
export function pageRequestOf(state, site, extraFields = {}) {
  const rows = rowsOf(state, site).filter((row) => !row.isWaiting).map((row) => ({
    item: row.needsItem ? state.recent.at(-1) : undefined,
    ...row.fields,
    k: Number(state.k) || (row.fields.scenario ? undefined : ROW_LENGTH),
    seen: state.seen || undefined,
    filter: state.filter ? JSON.parse(state.filter) : undefined,
    ...extraFields,
  }));
  const unlessEmpty = (value) => (value.length ? value : undefined);
  const [user, recent, context] = [state.user, state.recent, state.context].map(unlessEmpty);
  return rows.length ? { user, recent, context, rows } : null;
}

export async function wholePage(state, site, onclick, update) {
  const rows = rowsOf(state, site);
  const names = rows.map((row) => row.name);
  const request = pageRequestOf(state, site, { explain: true, track: false });
  const answers = request ? (await post("page", request)).rows : [];
  const section = async ({ title, isWaiting }, index) => {
    const remove = {
      "aria-label": `Remove the row ${title}`,
      onclick: () => update({ rows: names.filter((_, other) => other !== index) }),
    };
    const action = rows.length > 1 && h("button.quiet.small", remove, "×");
    const content = isWaiting
      ? [h("div.row", h("h2", title), action), hint("Click an item to fill this row.")]
      : await list(answers.shift(), onclick, { title, action, spot: `row ${index}` });
    return h("section.page-row", { "aria-label": title }, content);
  };
  const kinds = [...rowKinds(site)].map(([name, { title }]) => [name, title]);
  const add = (name) => update({ rows: [...names, name] });
  return [
    await Promise.all(rows.map(section)),
    rows.length < MAX_ROWS && choice("Add a row", [["", "Choose one"], ...kinds], "", add),
  ];
}
