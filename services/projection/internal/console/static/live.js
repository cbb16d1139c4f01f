// Keeps the page in step with the server's drawing of it.

/** @typedef {{id: string, version: string, html?: string}} Part */
/** @typedef {{whole: boolean, regions: Record<string, Part[]>}} Update */

// The server sends something every three seconds.
const silence = 10_000;
const offline = /** @type {HTMLElement} */ (document.getElementById("offline"));
const conversation = document.querySelector("[data-follow]")?.parentElement;
const title = document.title;

/** @type {EventSource | undefined} */
let source;
let timer = 0;

function disconnect() {
  source?.close();
  clearTimeout(timer);
}

function connect() {
  disconnect();
  timer = setTimeout(lose, silence);
  source = new EventSource(location.pathname + location.search);
  source.onerror = lose;
  // The page's thread was deleted, which its address now says.
  source.addEventListener("gone", () => location.reload());
  source.onmessage = (message) => {
    clearTimeout(timer);
    timer = setTimeout(lose, silence);
    offline.hidden = true;
    apply(JSON.parse(message.data));
    // A browser has six connections for a server, so a hidden tab only looks in now and then.
    if (document.hidden) {
      disconnect();
      timer = setTimeout(connect, silence);
    }
  };
}

function lose() {
  disconnect();
  timer = setTimeout(async () => {
    offline.hidden = false;
    const status = await fetch("/v1/status", { signal: AbortSignal.timeout(silence) }).catch(() => undefined);
    if (status?.status === 401) location.reload();
    else connect();
  }, 1000);
}

/** @param {Update} update */
function apply(update) {
  const end = conversation?.getBoundingClientRect().bottom ?? 0;
  const following = conversation && Math.abs(end - innerHeight) < 120;
  for (const region of document.querySelectorAll("div[data-region]")) {
    const parts = update.regions[region.getAttribute("data-region") ?? ""];
    if (parts || update.whole) arrange(region, parts ?? []);
  }
  if (following) scrollBy(0, Math.max(0, conversation.getBoundingClientRect().bottom - Math.max(end, innerHeight - 16)));
  refresh();
}

/** @param {Element} region @param {Part[]} parts */
function arrange(region, parts) {
  const wanted = new Set(parts.map((part) => part.id));
  const had = new Map([...region.children].map((element) => [element.id, element]));
  for (const [id, element] of had) if (!wanted.has(id)) element.remove();
  parts.forEach((part, place) => {
    const element = had.get(part.id) ?? Object.assign(document.createElement("div"), { id: part.id });
    if (region.children[place] !== element) put(element, region, place);
    if (element.getAttribute("data-version") !== part.version) fill(element, part);
  });
  // A card that slides under the pointer must not get the click meant for the last.
  if ([...had.keys()].some((id, place) => id.startsWith("card-") && parts[place]?.id !== id)) {
    region.classList.add("settling");
    setTimeout(() => region.classList.remove("settling"), 500);
  }
}

/**
 * Puts a part in its place, and gives back the focus that a move takes from it.
 * @param {Element} element @param {Element} region @param {number} place
 */
function put(element, region, place) {
  const focused = document.activeElement;
  region.insertBefore(element, region.children[place] ?? null);
  if (focused instanceof HTMLElement && element.contains(focused)) focused.focus({ preventScroll: true });
}

/**
 * Replaces a part, and keeps what the person has typed, opened and focused in it.
 * @param {Element} element @param {Part} part
 */
function fill(element, part) {
  const controls = () => [...element.querySelectorAll("a, button, details, summary, input, select, textarea")];
  const before = controls();
  const focused = before.findIndex((control) => control === document.activeElement);
  element.innerHTML = part.html ?? "";
  element.setAttribute("data-version", part.version);
  const after = controls();
  before.forEach((old, place) => {
    if (old.hasAttribute("data-touched") && old.tagName === after[place]?.tagName) {
      for (const state of ["open", "checked", "value"]) if (state in old) Reflect.set(after[place], state, Reflect.get(old, state));
      after[place].setAttribute("data-touched", "");
    }
  });
  const heir = after[focused];
  if (heir instanceof HTMLElement && heir.tagName === before[focused].tagName) heir.focus({ preventScroll: true });
}

const relative = new Intl.RelativeTimeFormat("en", { style: "short" });
const clock = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", hour: "numeric", minute: "2-digit", timeZoneName: "short" });

/** @param {number} seconds */
function inWords(seconds) {
  for (const [unit, size] of /** @type {const} */ ([["day", 86400], ["hour", 3600], ["minute", 60]])) {
    if (Math.abs(seconds) >= size) return relative.format(Math.round(seconds / size), unit);
  }
  return seconds > 2 ? "in under a minute" : "just now";
}

function refresh() {
  for (const time of document.querySelectorAll("time")) {
    const at = new Date(time.dateTime);
    const words = time.hasAttribute("data-clock") ? clock.format(at) : inWords((at.getTime() - Date.now()) / 1000);
    if (time.textContent !== words) Object.assign(time, { textContent: words, title: at.toLocaleString() });
  }
  const waiting = document.querySelector(".count")?.textContent;
  document.title = waiting ? `(${waiting}) ${title}` : title;
}

/** @param {Element | null | undefined} control */
const touch = (control) => control?.setAttribute("data-touched", "");
addEventListener("input", (event) => touch(/** @type {Element} */ (event.target)));
addEventListener("click", (event) => touch(/** @type {Element} */ (event.target).closest("summary")?.parentElement));
document.addEventListener("visibilitychange", () => document.hidden || connect());
addEventListener("pagehide", disconnect);
addEventListener("pageshow", (event) => event.persisted && connect());

refresh();
if (conversation && !location.hash) scrollBy(0, conversation.getBoundingClientRect().bottom - innerHeight + 16);
connect();
