// #/watch: the watch list, and its events as they come.

import { address, here } from "./address.js";
import { get, send } from "./api.js";
import { badge, box, element, fill, heading, link, nameOf, note } from "./dom.js";
import { personCard } from "./lists.js";
import { linkedTile } from "./pictures.js";

const KEPT = 100;
const unseen = document.getElementById("unseen");

// An EventSource cannot send the token, so the stream is read here. `state` hears if it is down.
async function follow(after, signal, heard, state = () => {}) {
  while (!signal.aborted) {
    try {
      const response = await send(`events?after=${after}`, { signal });
      const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
      state(true);
      for (let text = "", part; !(part = await reader.read()).done; ) {
        const lines = (text + part.value).split("\n");
        text = lines.pop();
        for (const line of lines.filter((one) => one.startsWith("data:"))) {
          const event = JSON.parse(line.slice(5));
          after = event.number;
          heard(event);
        }
      }
    } catch {
      state(false);
      await new Promise((resolve) => setTimeout(resolve, 2000));
    }
  }
}

// Counts new events beside the link, in whatever view.
export function announce(after, signal) {
  follow(after, signal, () => {
    if (here().view === "watch") return;
    unseen.textContent = `${(unseen.hidden ? 0 : parseInt(unseen.textContent)) + 1} new`;
    unseen.hidden = false;
  });
}

function shown(event) {
  const href = address("person", event.person_id);
  const who = link(href, nameOf({ id: event.person_id, name: event.person }));
  return linkedTile({ id: event.best, camera: event.camera, time: event.time }, href, who);
}

export async function watch({ signal }) {
  const [{ people }, stats] = await Promise.all([get("watch", {}, signal), get("stats", {}, signal)]);
  const events = element("div", { className: "tiles", role: "log", ariaLabel: "Events" });
  const [state, none] = [box("marks"), note("None so far.")];
  unseen.hidden = true;
  const heard = (event) => {
    none.hidden = true;
    events.prepend(shown(event));
    events.children[KEPT]?.remove();
  };
  follow(Math.max(0, stats.events - KEPT), signal, heard, (isUp) => fill(state, isUp ? badge("Live", "sure") : badge("Not connected", "alert")));
  const idle = "No events are raised yet: the gallery must hold about five people, to learn how near strangers come.";
  return [
    heading("Watch list"),
    people.length && !stats.watching && element("p", { className: "message warned" }, idle),
    box("row", element("h2", {}, "Events"), state),
    note(`The last ${KEPT}, newest first. An event is a lead for a person to check.`),
    none,
    events,
    element("h2", {}, "Watched people"),
    people.length ? box("cards", people.map(personCard)) : note("Nobody is watched. Open one of the ", link("#/people", "people"), ", and choose Watch."),
  ];
}
