// Identity: consent, the visitor and the account. A token is never stored.

const VISITOR = "nextpick-visitor:";
const script = document.currentScript;
const needsConsent = "consent" in script.dataset;
const context = attempt(() => JSON.parse(script.dataset.context));
let consent, account, token, tokenSource, signingIn;

const warn = (error) => console.warn("nextpick:", error);
const isVisitor = (user) => user.startsWith(VISITOR);
const canActAs = (user) => isVisitor(user) || (token && user === currentUser());
const isActive = () => consent && !document.prerendering && (!needsConsent || read("consent"));

function randomId() {
  const bytes = crypto.getRandomValues(new Uint8Array(16));
  return [...bytes].map((byte) => byte.toString(16).padStart(2, "0")).join("");
}

function currentUser() {
  // Another tab may have signed out.
  if (account && account !== read("account")) account = token = tokenSource = null;
  if (!account && !read("visitor")) write("visitor", VISITOR + randomId());
  return account ?? read("visitor");
}

function setConsent(given) {
  if (given === true && isActive()) return;
  consent = given === true;
  if (consent) {
    if (needsConsent) write("consent", "given");
    start();
  } else {
    held.length = 0;
    account = token = null;
    storedNames().forEach(remove);
    clearRows();
  }
}

async function start() {
  if (tokenSource && isActive()) {
    const request = (signingIn = fetchToken());
    await request;
    if (signingIn === request) signingIn = null;
  }
  if (signingIn) return;
  releaseHeld();
  flush();
  refresh();
}

function signIn(source) {
  tokenSource = source;
  start();
}

async function fetchToken() {
  const source = tokenSource;
  try {
    const fresh = await (typeof source === "function" ? source() : source);
    if (source !== tokenSource || !isActive()) return;
    if (fresh) useToken(fresh);
    else if (read("account")) signOut();
  } catch (error) {
    warn(error);
  }
}

function useToken(fresh) {
  const claims = fresh.split(".")[1].replaceAll("-", "+").replaceAll("_", "/");
  const user = String(JSON.parse(atob(claims)).sub);
  const previous = account;
  account = user;
  token = fresh;
  write("account", user);
  const from = read("visitor");
  if (from) enqueue("users/merge", { from });
  remove("visitor");
  if (previous && previous !== user) clearRows();
}

function signOut() {
  sendAll();
  held.length = 0;
  account = token = tokenSource = signingIn = null;
  [...queuedNames(), "visitor"].forEach(remove);
  // The new visitor must exist before other tabs react.
  if (isActive()) currentUser();
  remove("account");
  clearRows();
  start();
}
