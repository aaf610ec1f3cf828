// The API, and the calls that came before the script.

if (customElements.get("nextpick-row")) return;

const api = { track, signIn, signOut, refresh, consent: setConsent };
const earlyCalls = Array.isArray(window.nextpick) ? window.nextpick : [];
api.push = ([name, ...values]) => {
  try {
    api[name](...values);
  } catch (error) {
    warn(error);
  }
};
window.nextpick = api;

// Another page may have signed out or withdrawn consent.
function restart() {
  if (consent && needsConsent && !read("consent")) setConsent(false);
  if (isActive()) currentUser();
  clearRows();
  start();
}

addEventListener("pagehide", sendAll);
addEventListener("online", () => scheduleLoad());
addEventListener("pageshow", (event) => event.persisted && restart());
addEventListener("storage", ({ key, oldValue }) => {
  if (oldValue && [PREFIX + "account", PREFIX + "consent"].includes(key)) restart();
});
document.addEventListener("visibilitychange", () => document.hidden && sendAll());
document.addEventListener("prerenderingchange", start);
document.addEventListener("DOMContentLoaded", () => scheduleLoad());

sheet.replaceSync(STYLE);
tokenSource = script.dataset.token;
if (script.dataset.item) track("view", script.dataset.item);
earlyCalls.forEach(api.push);
if (!needsConsent && consent === undefined) setConsent(true);
customElements.define("nextpick-row", Row);
