// Posts a form with data-post to the HTTP API, as a command.
//
// A field's name is its place in the command. "a.b" nests, "{thread}" goes into the
// address, and "value:NAME" is a part of an answer. Empty fields are left out, and one
// with data-json holds JSON. One with data-choice goes with one message, and is then emptied.
// A button's data-with is a JSON object of further fields.

const toast = /** @type {HTMLElement} */ (document.getElementById("toast"));
let toastTimer = 0;

// The ids of commands that got no receipt, by what they say. Sending one of them
// again is a retry, also after a reload, and cannot take effect twice.
const undecided = sessionStorage;

/** @param {HTMLFormElement} form @param {HTMLElement | null} button */
function commandOf(form, button) {
  /** @type {Record<string, any>} */
  const command = JSON.parse(button?.dataset.with ?? "{}");
  for (const [name, text] of new FormData(form, button)) {
    if (typeof text !== "string" || text === "" || name === "{thread}") continue;
    const value = () => (form.querySelector(`[name="${CSS.escape(name)}"][data-json]`) ? JSON.parse(text) : text);
    if (!name.startsWith("value:")) {
      const [outer, inner] = name.split(".");
      command[outer] = inner ? { ...command[outer], [inner]: value() } : value();
    } else if (button?.hasAttribute("data-answer")) {
      const key = name.slice("value:".length);
      command.value = key ? { ...command.value, [key]: value() } : value();
    }
  }
  if (button?.hasAttribute("data-answer") && !("value" in command)) command.value = {};
  return JSON.stringify(command);
}

/**
 * Returns why the command was not accepted, or nothing.
 * @param {string} address @param {string} body
 */
async function post(address, body) {
  const id = undecided.getItem(address + body) ?? crypto.getRandomValues(new BigUint64Array(1))[0].toString(36);
  // The same words may mean a new wish later, which an old receipt must not answer.
  if (!/\/(stop|resume|recover|move|archive|unarchive|save|rewind)$/.test(address)) undecided.setItem(address + body, id);
  try {
    const headers = { "Content-Type": "application/json", "Idempotency-Key": id };
    const response = await fetch(address, { method: "POST", headers, body, signal: AbortSignal.timeout(30_000) });
    if (response.status === 202) return "Stored, but not decided yet. It is safe to try again.";
    const answer = await response.json();
    if (response.ok || answer.receipt?.seq) undecided.removeItem(address + body);
    return response.ok ? "" : String(answer.detail ?? response.statusText);
  } catch {
    return "Belay did not answer. It is safe to try again.";
  }
}

/** @param {HTMLFormElement} form @param {string} problem */
function report(form, problem) {
  const place = (form.isConnected && form.querySelector(".error")) || toast;
  // A refusal can quote what someone typed.
  place.textContent = problem.replace(/[\p{Cc}\p{Bidi_Control}]/gu, " ");
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (toast.textContent = ""), 10_000);
}

/** @param {HTMLFormElement} form @param {HTMLElement | null} button */
async function submit(form, button) {
  const thread = String(new FormData(form).get("{thread}"));
  const named = (address = "") => address.replace("{thread}", thread);
  const draft = draftIn(form);
  const sent = draft?.value;
  const chosen = choicesIn(form).map((field) => ({ field, value: field.value }));
  let problem;
  form.ariaBusy = "true";
  try {
    problem = await post(named(form.dataset.post), commandOf(form, button));
  } catch (error) {
    problem = `That is not JSON: ${error}`;
  }
  form.ariaBusy = null;
  report(form, problem);
  if (problem) return;
  if (draft && draft.value === sent) keep(draft, "");
  for (const { field, value } of chosen) if (field.value === value) choose(field, "");
  form.closest("details")?.removeAttribute("open");
  if (form.dataset.then) location.assign(named(form.dataset.then));
}

/** @param {ParentNode} parent @returns {HTMLTextAreaElement | null} */
function draftIn(parent) {
  return parent.querySelector("textarea[data-draft]");
}

const draftKey = `draft ${location.pathname} ${new URLSearchParams(location.search).get("child")}`;

/** A draft outlasts a reload. @param {HTMLTextAreaElement} draft @param {string} text */
function keep(draft, text) {
  if (draft.value !== text) draft.value = text;
  sessionStorage.setItem(draftKey, text);
}

const draft = draftIn(document);
if (draft) {
  keep(draft, draft.value || (sessionStorage.getItem(draftKey) ?? ""));
  draft.addEventListener("input", () => keep(draft, draft.value));
}

/** @typedef {HTMLInputElement | HTMLSelectElement} Choice */

/** @param {ParentNode} parent @returns {Choice[]} */
function choicesIn(parent) {
  return [.../** @type {NodeListOf<Choice>} */ (parent.querySelectorAll("[data-choice]"))];
}

/**
 * A choice outlasts a reload with its draft, or a retry would be another command.
 * @param {Choice} field @param {string} value
 */
function choose(field, value) {
  if (field.value !== value) field.value = value;
  sessionStorage.setItem(`${draftKey} ${field.name}`, value);
  if (value) field.closest("details")?.setAttribute("open", "");
  if (field.name !== "agent") return;
  // The suggestions are those of the present agent.
  for (const other of choicesIn(document)) if (other.dataset.suggest) other.setAttribute("list", value ? "" : other.dataset.suggest);
}

for (const field of choicesIn(document)) {
  choose(field, sessionStorage.getItem(`${draftKey} ${field.name}`) ?? "");
  field.addEventListener("input", () => choose(field, field.value));
}

addEventListener("submit", (event) => {
  const form = /** @type {HTMLFormElement} */ (event.target);
  if (!form.dataset.post) return;
  event.preventDefault();
  if (!form.ariaBusy) submit(form, event.submitter);
});

// The second half of a double click could land on the row that has moved up.
addEventListener("click", (event) => {
  if (event.detail > 1 && event.target instanceof HTMLButtonElement) event.preventDefault();
});

addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey) && event.target instanceof HTMLTextAreaElement) {
    event.target.form?.requestSubmit(event.target.form.querySelector("button"));
  }
});

addEventListener("change", (event) => {
  if (event.target instanceof HTMLSelectElement && event.target.form?.hasAttribute("data-filter")) event.target.form.requestSubmit();
});
