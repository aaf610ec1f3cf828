// The results page: click and conversion rates, and experiments.

import { remember } from "./address.js";
import { h } from "./dom.js";
import { experiment } from "./experiment.js";
import { bar, choice, empty, heading, hint, panel, table, warning } from "./parts.js";
import { region } from "./region.js";
import { get } from "./service.js";
import { amount, counted, day, rate, share, integer } from "./words.js";

const PERIODS = [["1", "Today"], ["7", "7 days"], ["30", "30 days"], ["90", "90 days"]];

export function results(site, params) {
  const state = {
    days: PERIODS.find(([days]) => days === params.get("days"))?.[0] ?? "7",
    scenario: params.get("scenario") ?? "",
    version: params.get("version") ?? "",
  };
  const update = (changes) => {
    remember("results", Object.assign(state, changes));
    rates.refresh();
  };
  const rates = region(async () => {
    const now = { ...state };
    const all = await get("results", { days: now.days });
    const narrowed = now.scenario || now.version ? await get("results", now) : all;
    return [filters(now, all, update), losses(all), figures(narrowed, site)];
  }, "div.stack");
  const experiments = region(async () => {
    const { experiments: all } = await get("experiments");
    return all.length ? all.map(experiment) : empty("No experiment is running",
      "Declare one under ", h("code", "[experiments]"), " in the config to run an A/B test.");
  }, "div.stack");
  const refresh = () => [rates, experiments].forEach((part) => part.refresh());
  refresh();
  return [
    heading("Results", "How often the lists lead to clicks and purchases, and the A/B tests.",
      h("button", { onclick: refresh }, "Refresh")),
    h("div.stack", experiments.node, rates.node),
  ];
}

function filters(state, all, update) {
  const narrow = (label, name, rows) => {
    const names = new Set([...rows.map((row) => row.name), state[name]].filter(Boolean));
    const options = [["", "All"], ...[...names].map((name) => [name, name])];
    return choice(label, options, state[name], (value) => update({ [name]: value }));
  };
  return h("div.row.bottom.filters",
    h("h2.section", "Rates"),
    choice("Period", PERIODS, state.days, (days) => update({ days })),
    narrow("Scenario", "scenario", all.by_scenario),
    narrow("Version", "version", all.by_version));
}

function losses({ dropped, uncredited }) {
  return dropped + uncredited > 0 && warning(
    `The log dropped ${counted(dropped, "list")} and could not credit ` +
    `${counted(uncredited, "event")}. Check the store, or lower impressions.sample.`);
}

function figures(found, { sample }) {
  const { total } = found;
  if (!total.shown) {
    return sample
      ? empty("No lists were logged in this period",
        "Rates appear once your site asks for lists and sends events. The playground logs none.")
      : empty("The impression log is off", "Set ", h("code", "impressions.sample"), " above 0.");
  }
  const tile = (name, value, note) =>
    h("div.panel.tile", h("span", name), h("b", value), hint(note));
  const byRate = [...found.by_path].sort((a, b) => b.click_rate - a.click_rate);
  return [
    h("div.tiles",
      tile("Lists", integer(total.lists), `${counted(total.shown, "item")} shown`),
      tile("Click rate", rate(total.click_rate), counted(total.clicks, "click")),
      tile("Conversion rate", rate(total.conversion_rate),
        counted(total.conversions, "conversion")),
      tile("Value", amount(total.value), "Of those conversions")),
    sample < 1 && hint(`These count a sample of ${share(sample)} of the users.`),
    h("div.pair",
      breakdown("Scenario", found.by_scenario),
      breakdown("Version", found.by_version),
      breakdown("Path", byRate),
      breakdown("Position", found.by_position)),
    breakdown("Day", [...found.by_day].reverse(), day),
  ];
}

function breakdown(facet, rows, inWords = String) {
  const title = `By ${facet.toLowerCase()}`;
  const best = Math.max(...rows.map((row) => row.click_rate));
  return panel(title, table(title, rows, [
    [facet, (row) => inWords(row.name)],
    ["Click rate", (row) => bar(row.click_rate, best, rate(row.click_rate))],
    ["Conversion", (row) => rate(row.conversion_rate)],
    ["Shown", (row) => integer(row.shown)],
  ]));
}
