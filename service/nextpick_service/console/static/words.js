// Numbers, times and names as people read them.

const DASH = "–";
const formatter = (options) => {
  const { format } = new Intl.NumberFormat("en", options);
  return (value) => (value === null || value === undefined ? DASH : format(value));
};
const digits = (count) => ({ minimumFractionDigits: count, maximumFractionDigits: count });

export const integer = formatter(digits(0));
export const amount = formatter(digits(2));
export const score = formatter(digits(4));
export const short = formatter({ maximumSignificantDigits: 3 });
export const roughly = formatter({ maximumSignificantDigits: 2 });
export const share = formatter({ style: "percent", ...digits(1) });
export const rate = formatter({ style: "percent", ...digits(2) });
export const change = formatter({
  style: "percent",
  maximumFractionDigits: 1,
  signDisplay: "exceptZero",
});

export const counted = (count, noun) => `${integer(count)} ${noun}${count === 1 ? "" : "s"}`;
export const span = (interval) => (interval ? interval.map(change).join(" to ") : DASH);

const dated = (options) => (time) =>
  time ? new Date(time).toLocaleString("en-GB", { timeZone: "UTC", ...options }) : DASH;

export const day = dated({ day: "numeric", month: "short" });
export const date = dated({ dateStyle: "medium" });
export const moment = (time) =>
  time ? `${dated({ dateStyle: "medium", timeStyle: "short" })(time)} UTC` : DASH;

/** A date attribute is a day, or a time in UTC. */
export const dayOrMoment = (text) => (text.includes("T") ? moment(text) : date(text));

const pathDescriptions = {
  served: "All paths together, with the rules",
  explore: "A new item on trial",
  recently_viewed: "What this user looked at last",
  buy_again: "What this user has bought, and is due first",
  best_sellers: "Sold most lately",
  new_arrivals: "Published last",
};

/** Each path describes itself, so the descriptions come from the service. */
export const addPathDescriptions = (descriptions) => Object.assign(pathDescriptions, descriptions);
export const describePath = (path) => pathDescriptions[path];
