// Calls to the service, each with the admin key, which lasts as long as the tab.

const KEY = "nextpick.key";
const PATIENCE_MS = 60_000;
const CARDS_AT_ONCE = 500;

export const key = {
  get: () => sessionStorage.getItem(KEY),
  set: (value) => sessionStorage.setItem(KEY, value),
  forget: () => sessionStorage.removeItem(KEY),
};

export class Locked extends Error {}

/** A list repeats its name, and a blank is left out. */
export function queryOf(fields) {
  const pairs = Object.entries(fields).flatMap(([name, value]) =>
    [value].flat().filter((entry) => (entry ?? "") !== "").map((entry) => [name, entry]));
  return new URLSearchParams(pairs);
}

export const get = (route, fields = {}) => call("GET", `${route}?${queryOf(fields)}`);
export const post = (route, body) => call("POST", route, body);
export const patch = (route, body) => call("PATCH", route, body);

/** A Map from each of these IDs to its title, picture and details. */
export async function cardsFor(ids) {
  const waiting = [...new Set(ids.filter(Boolean))];
  const calls = [];
  while (waiting.length) {
    calls.push(post("console/api/cards", { items: waiting.splice(0, CARDS_AT_ONCE) }));
  }
  return new Map((await Promise.all(calls)).flat().map((card) => [card.id, card]));
}

async function call(method, url, body) {
  const headers = {};
  if (key.get()) headers.Authorization = `Bearer ${key.get()}`;
  if (body) headers["Content-Type"] = "application/json";
  const signal = AbortSignal.timeout(PATIENCE_MS);
  const options = { method, headers, signal, body: JSON.stringify(body), cache: "no-store" };
  const response = await fetch(url, options).catch(() => {
    throw new Error("The service does not answer. Check that it is running.");
  });
  if (response.ok) return response.json();
  if (response.status === 401 || response.status === 403) {
    dispatchEvent(new Event("locked"));
    throw new Locked("The console needs an admin key.");
  }
  const { detail } = await response.json().catch(() => ({}));
  const message = Array.isArray(detail) ? detail.map((problem) => problem.msg).join(" ") : detail;
  throw new Error(message ?? `The service answered with the status ${response.status}.`);
}
