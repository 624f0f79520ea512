// A search's answer: the verdict in words, and the hits by person.

import { address } from "./address.js";
import { get } from "./api.js";
import { badge, box, counted, element, link, nameOf, note } from "./dom.js";
import { linkedTile } from "./pictures.js";

export async function answered({ results: [answer], warnings = [] }, modality) {
  const ranked = answer.hits.map((hit, at) => ({ ...hit, rank: at + 1, owner: hit.person_id ?? hit.suggested }));
  const groups = [...Map.groupBy(ranked, (hit) => hit.owner ?? hit.block).values()];
  const people = new Map(ranked.filter((hit) => hit.person_id).map((hit) => [hit.owner, { id: hit.owner, name: hit.person }]));
  for (const id of new Set([answer.candidate, ...ranked.map((hit) => hit.owner)])) {
    if (id && !people.has(id)) people.set(id, (await get("people", { find: id })).people[0] ?? { id });
  }
  return [
    verdict(answer, people.get(answer.candidate)),
    ...warnings.map((text) => element("p", { className: "message warned" }, text)),
    ...groups.map((hits) => group(hits, people.get(hits[0].owner), modality)),
  ];
}

function verdict({ verdict: word, confidence, hits }, person) {
  const who = () => person ? link(address("person", person.id), nameOf(person)) : "someone who has no name yet";
  const oneIn = Number((1 / (1 - confidence)).toPrecision(1)); // beyond 1,000 it is only extrapolated
  const odds = `${oneIn > 1000 ? "Under" : "About"} 1 stranger in ${Math.min(1000, oneIn).toLocaleString()} comes this near.`;
  const [kind, ...words] = {
    match: ["done", element("b", {}, "Match: ", who(), ". "), odds, " Check it yourself."],
    possible: ["warned", element("b", {}, "Possibly ", who(), ". "), odds],
    "no match": ["plain", element("b", {}, "No match. "), hits.length ? "These are only the nearest pictures." : ""],
    null: ["plain", "These are the nearest pictures. To learn whether one is a match, ", link("#/gallery", "calibrate the gallery"), "."],
  }[word];
  const text = hits.length ? words : "No picture passes these filters.";
  return element("p", { id: "verdict", className: `message ${kind}`, role: "status" }, text);
}

// The other modality's pictures lead, as those are what cannot be found by eye.
function group(hits, person, modality) {
  const href = person ? address("person", person.id) : address("unnamed", hits[0].id);
  const marks = (hit) => box("marks", badge(`No. ${hit.rank}`), hit.suggested && badge("Suggested", "unsure"));
  const ordered = hits.toSorted((a, b) => (a.modality === modality) - (b.modality === modality));
  const title = element("h2", {}, link(href, person ? nameOf(person) : "Unnamed"));
  const tiles = box("tiles", ordered.map((hit) => linkedTile(hit, href, marks(hit))));
  return element("article", { className: "hits" }, box("row", title, note(counted(hits.length, "hit"))), tiles);
}
