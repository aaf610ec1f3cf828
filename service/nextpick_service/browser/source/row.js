// The <nextpick-row> element, and the request that rows share.

const MAX_ROWS = 20;
const MAX_EXCLUDED = 200;
const MAX_RETRIES = 4;
const TEXT_OPTIONS = ["scenario", "item", "relation"];
const JSON_OPTIONS = ["k", "items", "filter"];
const sheet = new CSSStyleSheet();
let loading = Promise.resolve();
let loadTimer;
const rows = new Set();

const clearRows = () => rows.forEach((row) => row.isOwn() || row.show());
const refresh = () => rows.forEach((row) => row.refresh());

async function loadStaleRows(failures) {
  // A list must know of the events that came before it.
  await flush();
  if (account && !token) flush(); // This renews the token.
  // More events may be queued while the earlier ones are sent.
  for (let sent; sent !== flushing; ) await (sent = flushing);
  if (document.readyState === "loading" || signingIn) return;
  const stale = [...rows].filter((row) => row.stale);
  stale.sort((a, b) => (a.compareDocumentPosition(b) & a.DOCUMENT_POSITION_FOLLOWING ? -1 : 1));
  while (stale.length) await load(stale.splice(0, MAX_ROWS), failures);
}

function scheduleLoad(failures = 0) {
  clearTimeout(loadTimer);
  loadTimer = setTimeout(() => {
    loading = loading.then(() => loadStaleRows(failures)).catch(warn);
  }, failures && retryDelay(failures - 1));
}

async function load(batch, failures) {
  if (!isActive()) return;
  const user = currentUser();
  const versions = batch.map((row) => row.stale);
  const exclude = [...rows].flatMap((row) => (row.stale ? [] : row.ids)).slice(-MAX_EXCLUDED);
  const queries = batch.map((row) => ({ ...row.query(), exclude }));
  // With an expired token, the lists are for nobody.
  const asUser = canActAs(user) ? user : null;
  const answer = await post("page", asUser, { context, rows: queries });
  if (!isActive()) return;
  if ((answer.retry || user !== currentUser()) && failures < MAX_RETRIES) {
    scheduleLoad(failures + 1);
  } else if (!answer.rows && !answer.retry && batch.length > 1) {
    // One wrong row must not blank the others.
    for (const row of batch) await load([row], failures);
  } else if (user === currentUser()) {
    batch.forEach((row, index) => {
      if (row.stale === versions[index]) row.show(answer.rows?.[index], asUser);
      if (answer.retry) row.stale = Symbol();
    });
  }
}

class Row extends HTMLElement {
  static observedAttributes = [...TEXT_OPTIONS, ...JSON_OPTIONS, "heading"];
  ids = [];

  connectedCallback() {
    const sheets = this.getRootNode().adoptedStyleSheets;
    if (!sheets.includes(sheet)) sheets.unshift(sheet);
    rows.add(this);
    if (this.stale || !this.content) this.refresh();
  }

  disconnectedCallback() {
    rows.delete(this);
  }

  attributeChangedCallback(name, before, after) {
    if (before !== after) this.refresh();
  }

  refresh() {
    this.stale = Symbol(); // An answer to an earlier request is ignored.
    scheduleLoad();
  }

  query() {
    const query = {};
    for (const { name, value } of this.attributes) {
      if (TEXT_OPTIONS.includes(name)) query[name] = value;
      if (JSON_OPTIONS.includes(name)) {
        query[name === "items" ? "item" : name] = attempt(() => JSON.parse(value)) ?? value;
      }
    }
    return query;
  }

  isOwn() {
    return isActive() && this.user === currentUser();
  }

  show(list, user) {
    const items = list?.items ?? [];
    const hadFocus = this.querySelector(".nextpick-item :focus");
    this.observer?.disconnect();
    this.querySelector(".nextpick-content")?.remove();
    this.content = this.stale = null;
    this.user = user;
    this.ids = items.map((item) => item.id);
    this.toggleAttribute("filled", items.length > 0);
    if (!items.length) return;

    const { receipt, request_id } = list;
    const template = this.querySelector("template");
    const observer = (this.observer = new IntersectionObserver((entries) => {
      if (!entries.some((entry) => entry.intersectionRatio >= 0.5)) return;
      observer.disconnect();
      if (receipt && this.isOwn()) enqueue("shown", { receipts: [receipt] });
    }, { threshold: 0.5 }));

    const cards = items.map((item) => {
      const fields = { __proto__: null, ...item.attributes, id: item.id };
      const copy = template?.content.cloneNode(true);
      const inner = copy ? fill(copy, fields) : defaultCard(this, fields);
      const card = element("div", { class: "nextpick-item", role: "listitem" }, inner);
      const id = randomId(); // A double click is one event.
      const onClick = (event) => {
        if (event.button > 1 || !event.target.closest("a[href], button")) return;
        track("click", item.id, { id, ...(this.isOwn() && { request_id, receipt }) });
      };
      for (const type of ["click", "auxclick"]) card.addEventListener(type, onClick, true);
      card.addEventListener("focusin", (event) => {
        if (event.target.matches(":focus-visible")) card.scrollIntoView({ block: "nearest" });
      });
      observer.observe(card);
      return card;
    });
    const heading = this.getAttribute("heading");
    this.content = element("div", { class: "nextpick-content" },
      heading ? element("h2", {}, heading) : "",
      element("div", { class: "nextpick-items", role: "list" }, ...cards));
    this.append(this.content);
    if (hadFocus) this.content.querySelector("a[href], button")?.focus({ preventScroll: true });
  }
}
