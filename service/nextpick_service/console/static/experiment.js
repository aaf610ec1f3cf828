// One experiment's result: in words, in figures, and as a plot of each variant's lift.

import { h, svg } from "./dom.js";
import { hint, table, tag, warning } from "./parts.js";
import { amount, change, day, rate, roughly, share, span, integer } from "./words.js";

const TONES = { better: "good", worse: "bad", undecided: "plain" };
const [WIDTH, HEIGHT] = [440, 190];
const [RIGHT, TOP, BOTTOM] = [WIDTH - 12, 12, HEIGHT - 26];
const LOWEST_LIFT = -1;
const LABEL_GAP = 8;
/** The most that a character of an axis label takes, in the larger type that phones get. */
const CHARACTER_WIDTH = 13;

export function experiment({ name, scenarios, metric, control, summary, warnings, variants }) {
  const measure = metric.replaceAll("_", " ");
  const verdict = (variant) => {
    const found = variant.lifts[metric]?.verdict;
    return found ? tag(found, TONES[found]) : tag("control");
  };
  const figure = (variant) =>
    h(`figure.${TONES[variant.lifts[metric].verdict]}`,
      h("figcaption", h("strong", variant.name), ` against ${control}: lift in ${measure}`),
      plot(variant));
  return h("section.panel", { "aria-label": name },
    h("div.row.about",
      h("h2", `Experiment: ${name}`),
      h("span.details", `On ${scenarios.join(", ") || "/recommend"} · decided by ${measure}`)),
    warnings.map(warning),
    h("p.summary", summary),
    table(`Variants of ${name}`, variants, [
      ["Variant", (variant) => variant.name],
      ["Verdict", verdict],
      ["Lift", (variant) => change(variant.lifts[metric]?.lift)],
      ["95% interval", (variant) => span(variant.lifts[metric]?.interval)],
      ["Share", (variant) => share(variant.share)],
      ["Users", (variant) => integer(variant.users)],
      ["Click rate", (variant) => rate(variant.click_rate)],
      ["Conversion", (variant) => rate(variant.conversion_rate)],
      ["Clicks per user", (variant) => amount(variant.clicks_per_user)],
      ["Value per user", (variant) => amount(variant.value_per_user)],
    ], { wide: true }),
    variants.filter((variant) => variant.needed.length).map(needed),
    h("div.pair", variants.filter((variant) => variant.name !== control).map(figure)),
    hint("The band is the 95% interval, and holds however often you look. " +
      "A variant is decided when its band is clear of zero."));
}

function needed(variant) {
  const title = `What “${variant.name}” needs for a verdict`;
  return h("div.needed",
    h("h3", title),
    table(title, variant.needed, [
      ["If the true lift is", (estimate) => change(estimate.lift)],
      ["More users", (estimate) => roughly(estimate.more_users)],
      ["More days", (estimate) => roughly(estimate.more_days)],
    ]),
    hint("Rough estimates for an 80% chance of a verdict, with the users of all variants counted " +
      "together. The days suppose that new users keep coming as they have lately."));
}

function plot({ name, history }) {
  const points = history.filter((point) => point.interval && point.lift !== null);
  if (!points.length) return hint("The plot begins once there is enough data for an interval.");
  const ticks = ticksFor(points);
  const [low, high, first, last] = [ticks[0], ticks.at(-1), points[0], points.at(-1)];
  const left = LABEL_GAP + CHARACTER_WIDTH * Math.max(...ticks.map((tick) => change(tick).length));
  const y = (value) =>
    BOTTOM - ((Math.min(Math.max(value, low), high) - low) / (high - low)) * (BOTTOM - TOP);
  const since = (point) => Date.parse(point.day) - Date.parse(first.day);
  const placed = points.length > 1
    ? points.map((point) => [left + (since(point) / since(last)) * (RIGHT - left), point])
    : [[left, first], [RIGHT, first]];
  const trace = (value) => placed.map(([x, point]) => `${x},${y(value(point))}`);
  const band = [...trace((p) => p.interval[1]), ...trace((p) => p.interval[0]).reverse()];
  const words = (point) => `${day(point.day)}: ${change(point.lift)} (${span(point.interval)})`;
  const label = `Lift of ${name} by day. On ${words(last)}`;
  return svg("svg.plot", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": label },
    ticks.map((tick) => [
      svg(tick ? "line" : "line.zero", { x1: left, x2: RIGHT, y1: y(tick), y2: y(tick) }),
      tick >= LOWEST_LIFT &&
        svg("text", { x: left - LABEL_GAP, y: y(tick) + 4, "text-anchor": "end" }, change(tick)),
    ]),
    svg("polygon", { points: band.join(" ") }),
    svg("polyline", { points: trace((point) => point.lift).join(" ") }),
    placed.map(([cx, point]) =>
      svg("circle", { cx, cy: y(point.lift), r: 2.5 }, svg("title", words(point)))),
    points.length > 1 && svg("text", { x: left, y: HEIGHT - 5 }, day(first.day)),
    svg("text", { x: RIGHT, y: HEIGHT - 5, "text-anchor": "end" }, day(last.day)));
}

/** Round steps that take in zero. The first days' bands would dwarf the rest, so they are cut. */
function ticksFor(points) {
  const later = points.slice(Math.round(points.length / 4)).flatMap((point) => point.interval);
  const values = [0, ...later, ...points.map((point) => point.lift)];
  const [low, high] = [Math.min(...values), Math.max(...values)];
  const rough = Math.max(high - low, 0.004) / 4;
  const unit = 10 ** Math.floor(Math.log10(rough));
  const step = unit * [1, 2, 5, 10].find((factor) => factor * unit >= rough);
  const start = Math.floor(low / step);
  const length = Math.max(Math.ceil(high / step) - start + 1, 2);
  return Array.from({ length }, (_, index) => (start + index) * step);
}
