// Keeps pages fresh, and talks to the authenticator. Everything that it shows was laid out by the gate.

/** @type {Record<string, (button: HTMLButtonElement) => Promise<void>>} */
const actions = { "[data-wish]": sign, "#create": createPasskey, "#copy": copyCommand };
/** @type {EventSource | undefined} */
let events;
let refreshing = Promise.resolve();

document.addEventListener("click", async ({ target }) => {
  const button = target instanceof Element && target.closest("button");
  const action = button && Object.entries(actions).find(([selector]) => button.matches(selector));
  if (!action || button.ariaBusy) return;
  button.ariaBusy = "true";
  announce("");
  await action[1](button).catch(complain);
  button.ariaBusy = null;
});
document.addEventListener("keydown", moveThroughRows);
document.addEventListener("visibilitychange", follow);
setInterval(showTimes, 10_000);
showTimes();
follow();
continueSearch();
confirmSignIn().catch(complain);

/** A browser allows few connections to one host, so only a visible tab listens. */
function follow() {
  events?.close();
  if (document.hidden || !document.querySelector("[data-follow]")) return;
  const source = new EventSource("/console/events");
  source.onmessage = refresh;
  source.onopen = () => document.querySelector("#status.warn")?.replaceChildren();
  source.onerror = () => {
    if (source.readyState === EventSource.CLOSED) {
      announce("You are signed out, so this page is no longer live.", "bad");
    } else {
      announce("The gate does not answer. Trying again…", "warn");
    }
  };
  events = source;
}

/** One at a time, so that an older page never replaces a newer one. */
function refresh() {
  refreshing = refreshing.then(replaceStale).catch(() => {});
  return refreshing;
}

async function replaceStale() {
  const fresh = await load(location.href);
  const focused = document.activeElement?.id;
  const reason = document.querySelector("#reason");
  for (const part of document.querySelectorAll("[data-live]")) {
    const next = fresh.getElementById(part.id);
    if (!next || next.dataset.live === part.getAttribute("data-live")) continue;
    if (reason) next.querySelector("#reason")?.replaceWith(reason);
    part.replaceWith(next);
    if (next.dataset.announce && !element("#status.bad")?.textContent)
      announce(next.dataset.announce);
  }
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
  document.title = fresh.title;
  showTimes();
}

/** The gate searches a stretch of the journal at a time; this asks for more until a page is full. */
async function continueSearch() {
  const [records, more] = [element("#records"), element("#more")];
  const next = more?.dataset.continue;
  if (!records || !next || records.children.length >= 50) return;
  const fresh = await load(next);
  records.append(...fresh.querySelectorAll("#records > li"));
  more.replaceWith(fresh.querySelector("#more") ?? "");
  showTimes();
  await continueSearch();
}

/** @param {HTMLButtonElement} button */
async function sign(button) {
  const wish = JSON.parse(button.dataset.wish ?? "");
  const field = document.querySelector("#reason");
  const reason = field instanceof HTMLTextAreaElement ? field.value : "";
  const { redirect, slip, options } = await post("/console/orders", { wish, reason });
  if (redirect) {
    sessionStorage.setItem("slip", slip);
    return location.assign(redirect);
  }
  const publicKey = PublicKeyCredential.parseRequestOptionsFromJSON(options);
  const credential = /** @type {PublicKeyCredential} */ (
    await navigator.credentials.get({ publicKey })
  );
  const response = /** @type {AuthenticatorAssertionResponse} */ (credential.response);
  const assertion = {
    credential: credential.id,
    authenticator_data: base64url(response.authenticatorData),
    client_data_json: base64url(response.clientDataJSON),
    signature: base64url(response.signature),
  };
  await record("/console/orders/assertion", { slip, assertion });
}

/** Back from the team's provider, with its answer in the fragment. */
async function confirmSignIn() {
  const [slip, answer] = [sessionStorage.getItem("slip"), location.hash.slice(1)];
  if (!slip || !new URLSearchParams(answer).has("state")) return;
  sessionStorage.removeItem("slip");
  history.replaceState(null, "", location.pathname);
  await record("/console/orders/sign-in", { slip, answer });
}

/**
 * @param {string} path
 * @param {object} signed
 */
async function record(path, signed) {
  await post(path, signed);
  await refresh();
  announce("Signed and recorded.", "good");
}

/** @param {HTMLButtonElement} button */
async function createPasskey(button) {
  const random = () => crypto.getRandomValues(new Uint8Array(32));
  const name = `Approver at ${location.host}`;
  const credential = /** @type {PublicKeyCredential} */ (
    await navigator.credentials.create({
      publicKey: {
        rp: { id: button.dataset.rp, name: "Holdpoint" },
        user: { id: random(), name, displayName: name },
        // Nothing is believed of this ceremony; the approver's signature vouches for the key.
        challenge: random(),
        // ES256 and EdDSA.
        pubKeyCredParams: [-7, -8].map((alg) => ({ type: "public-key", alg })),
        authenticatorSelection: { userVerification: "required", residentKey: "preferred" },
      },
    })
  );
  const key = /** @type {AuthenticatorAttestationResponse} */ (credential.response).getPublicKey();
  if (!key) throw new Error("This browser does not give the passkey’s public key.");
  const json = { id: credential.id, public_key: base64url(key), rp_id: button.dataset.rp };
  const code = base64url(new TextEncoder().encode(JSON.stringify(json)).buffer);
  element("#command")?.replaceChildren(`holdpoint passkey add ${code} --key FILE`);
  element("#enrol")?.removeAttribute("hidden");
}

async function copyCommand() {
  await navigator.clipboard.writeText(element("#command")?.textContent ?? "");
  announce("Copied.", "good");
}

/** @param {KeyboardEvent} event */
function moveThroughRows({ key, target, ctrlKey, metaKey, altKey }) {
  const step = key === "j" ? 1 : key === "k" ? -1 : 0;
  const typing = target instanceof Element && target.matches("input, textarea, select");
  if (!step || typing || ctrlKey || metaKey || altKey) return;
  const rows = [...document.querySelectorAll("a.row")];
  const row = rows[rows.indexOf(document.activeElement ?? document.body) + step];
  if (row instanceof HTMLElement) row.focus();
}

function showTimes() {
  const relative = new Intl.RelativeTimeFormat("en", { style: "narrow" });
  const local = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });
  for (const time of document.querySelectorAll("time")) {
    const at = new Date(time.dateTime);
    const seconds = Math.max(1, Math.floor((Date.now() - at.getTime()) / 1000));
    if (!time.matches(".ago")) time.textContent = local.format(at);
    else if (seconds < 120) time.textContent = relative.format(-seconds, "second");
    else if (seconds < 7200)
      time.textContent = relative.format(-Math.floor(seconds / 60), "minute");
  }
}

/** @param {unknown} error */
function complain(error) {
  const cancelled = error instanceof DOMException && error.name === "NotAllowedError";
  const why = error instanceof Error ? error.message : String(error);
  announce(cancelled ? "The passkey was not used, so nothing was done." : why, "bad");
}

/** @param {string} message */
function announce(message, tone = "info") {
  element("#status")?.setAttribute("class", tone);
  element("#status")?.replaceChildren(...(message ? [message] : []));
}

/** @param {string} url */
async function load(url) {
  const response = await fetch(url);
  if (!response.ok) throw new Error(`The gate answered ${response.status}.`);
  return new DOMParser().parseFromString(await response.text(), "text/html");
}

/**
 * @param {string} path
 * @param {object} body
 */
async function post(path, body) {
  const headers = { "content-type": "application/json" };
  const response = await fetch(path, { method: "POST", headers, body: JSON.stringify(body) });
  const answer = await response.json().catch(() => ({}));
  if (response.ok) return answer;
  if (response.status === 401) throw new Error("You are signed out. Sign in again.");
  throw new Error(`The gate declined: ${answer.message ?? response.statusText}.`);
}

/** @param {string} selector */
function element(selector) {
  return /** @type {HTMLElement | null} */ (document.querySelector(selector));
}

/** @param {ArrayBuffer} bytes */
function base64url(bytes) {
  const base64 = btoa(String.fromCharCode(...new Uint8Array(bytes)));
  return base64.replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");
}
