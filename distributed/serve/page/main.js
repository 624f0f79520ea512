// Signing in, and showing the view that the address names.

import { add } from "./add.js";
import { go, here } from "./address.js";
import { get, session } from "./api.js";
import { button, element, field, fill, form, heading, message, note, submit } from "./dom.js";
import { gallery } from "./gallery.js";
import { group } from "./group.js";
import { people, unnamed } from "./lists.js";
import { person } from "./person.js";
import { query } from "./query.js";
import { search } from "./search.js";
import { announce, watch } from "./watch.js";

const VIEWS = { search, people, person, watch, add, gallery, unnamed: (at) => (at.id ? group(at) : unnamed(at)) };
const [main, nav, signOut] = ["main", "nav", "#sign-out"].map((name) => document.querySelector(name));
let leaving = new AbortController();
let signedIn = null; // its signal ends the stream of events

// A view that the operator has left never gets to draw.
async function show(news) {
  leaving.abort();
  const { signal } = (leaving = new AbortController());
  if (!Object.hasOwn(VIEWS, here().view)) history.replaceState(null, "", "#/search");
  const { view } = here();
  for (const link of nav.children) {
    link.ariaCurrent = link.hash === `#/${view === "person" ? "people" : view}` ? "page" : null;
  }
  fill(main, element("p", { className: "note", role: "status" }, "Loading…"));
  const [title, ...rest] = await VIEWS[view]({ ...here(), signal }).catch((error) => [
    heading(error.status === 404 ? "No longer in the gallery" : "This cannot be shown"),
    element("p", { className: "message failed", role: "alert" }, error.message),
    button("Try again", () => show()),
  ]);
  if (signal.aborted) return;
  const said = message();
  fill(main, title, said, rest);
  said.say(news);
  document.title = `reid: ${view}`; // a name would stay in the browser's history
  title.focus();
}

async function enter() {
  const { events } = await get("stats");
  signedIn = new AbortController();
  nav.hidden = signOut.hidden = false;
  announce(events, signedIn.signal);
  show();
}

function askForToken(problem) {
  leaving.abort();
  signedIn?.abort();
  signedIn = null;
  nav.hidden = signOut.hidden = true;
  const token = element("input", { id: "token", type: "password", autocomplete: "off", required: true });
  const said = Object.assign(message(), { id: "signing-in" });
  const tryIt = () => said.run(async () => {
    sessionStorage.token = token.value.trim().replace(/[^!-~]/g, "?");
    await enter().catch((error) => { throw error.status === 401 ? new Error("That token is wrong.") : error; });
  });
  const about = note("It is REID_TOKEN, or the file named token in the gallery's folder.");
  fill(main, heading("Sign in"), form("stack narrow", tryIt, field("Token", token), about, submit("Open the gallery"), said));
  if (problem) said.run(() => Promise.reject(problem));
  token.focus();
}

document.addEventListener("dragover", (event) => event.preventDefault());
document.addEventListener("drop", (event) => {
  event.preventDefault();
  const files = [...event.dataTransfer.files];
  const taker = document.getElementById("takes-drops");
  if (!files.length) return;
  if (taker) return taker.dispatchEvent(new CustomEvent("dropped", { detail: files }));
  query.waiting = files;
  if (signedIn) return go(here().view === "search" ? location.hash : "#/search");
  history.replaceState(null, "", "#/search");
  document.getElementById("signing-in")?.say("Sign in, and that picture will be searched for.");
});
addEventListener("hashchange", (event) => signedIn && show(event.detail));
session.addEventListener("refused", () => signedIn && askForToken(new Error("The token has changed. Sign in again.")));
signOut.onclick = () => {
  sessionStorage.clear();
  history.replaceState(null, "", location.pathname);
  location.reload(); // which also drops every picture from memory
};

const given = new URLSearchParams(location.hash.slice(1)).get("token");
if (given) {
  sessionStorage.token = given;
  history.replaceState(null, "", location.pathname);
}
if (sessionStorage.token) enter().catch((error) => askForToken(error.status !== 401 && error));
else askForToken();
