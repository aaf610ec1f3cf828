// The queue: a write is stored under its time until it is answered. Any tab may send it again.

const MAX_QUEUED = 100;
const MAX_EVENTS = 50;
const DAY = 86400000;
const held = []; // Events that wait for consent or a token.
const sending = new Map();
let flushing = Promise.resolve();
let lastTime = 0;
let failures = 0;
let retryAt = 0;
let retryTimer;

const queuedNames = () => storedNames().filter((name) => parseInt(name));
const readQueued = (name) => attempt(() => JSON.parse(read(name)));
const retryDelay = (failures) =>
  Math.max(retryAt - Date.now(), 500 * 2 ** Math.min(failures, 7) * (1 + Math.random()));

function track(type, items, details) {
  if (consent === false) return;
  for (const item of [items].flat()) {
    const fields = item instanceof Object ? item : { item };
    held.push({ type, context, id: randomId(), ...details, ...fields });
  }
  if (!signingIn) releaseHeld();
}

function releaseHeld() {
  while (isActive() && held.length) enqueue("events", { events: held.splice(0, MAX_EVENTS) });
}

function enqueue(path, body) {
  lastTime = Math.max(lastTime + 1, Date.now());
  write(`${lastTime}:${randomId()}`, JSON.stringify({ path, user: currentUser(), body }));
  queuedNames().slice(0, -MAX_QUEUED).forEach(remove);
  if (document.hidden) sendAll();
  flush();
}

function flush() {
  return (flushing = flushing.then(sendInOrder).catch(warn));
}

async function sendInOrder() {
  await signingIn;
  if (!isActive()) return;
  if (account && !token && typeof tokenSource === "function") await fetchToken();
  clearTimeout(retryTimer);
  for (const name of queuedNames()) {
    if (await send(name)) {
      retryTimer = setTimeout(flush, retryDelay(failures++));
      return;
    }
  }
  failures = 0;
}

// A page that closes cannot wait for answers, but a merge must come after the events.
function sendAll() {
  if (!isActive()) return;
  releaseHeld();
  queuedNames().filter((name, index) => !index || !readQueued(name)?.body.from).forEach(send);
}

// Sends one write, and says whether it needs a retry.
async function send(name) {
  const queued = isActive() && readQueued(name);
  if (!queued || parseInt(name) < Date.now() - DAY) return remove(name);
  if (!canActAs(queued.user)) return false;
  if (!sending.has(name)) sending.set(name, post(queued.path, queued.user, queued.body));
  const { retry } = await sending.get(name);
  sending.delete(name);
  if (!retry) remove(name);
  return retry;
}

async function post(path, user, body) {
  const identity = user && (isVisitor(user) ? { user } : { token });
  try {
    const url = new URL(`${path}?key=${encodeURIComponent(script.dataset.key)}`, script.src);
    // A text body needs no preflight.
    const response = await fetch(url, {
      method: "POST",
      body: JSON.stringify({ ...body, ...identity }),
      credentials: "omit",
      keepalive: path !== "page",
      signal: AbortSignal.timeout(30000),
    });
    const { status } = response;
    const answer = await response.json().catch(() => ({}));
    if (response.ok) return answer;
    warn(JSON.stringify(answer.detail ?? status));
    retryAt = Date.now() + 1000 * (parseInt(response.headers.get("Retry-After")) || 0);
    const expired = status === 401 && identity?.token;
    if (answer.code === "visitor_merged" && user === read("visitor")) remove("visitor");
    if (expired && identity.token === token) token = null;
    return { retry: expired || status === 429 || status >= 500 };
  } catch {
    return { retry: true };
  }
}
