// #/people and #/unnamed: the people whom operators confirmed, and the groups that await them.

import { PAGE_SIZE, address, pager, remember, slice } from "./address.js";
import { get } from "./api.js";
import { badge, box, counted, element, field, fill, heading, link, nameOf, note } from "./dom.js";
import { card } from "./pictures.js";

export const personCard = (person) =>
  card(
    address("person", person.id), nameOf(person), person.pictures,
    badge(`${person.records.toLocaleString()} confirmed`, "sure"),
    person.suggested && badge(`${person.suggested.toLocaleString()} suggested`, "unsure"),
    person.watched && badge("Watched", "alert"),
  );

export async function people({ query, signal }) {
  const list = box("");
  const find = element("input", { type: "search", value: query.find ?? "" });
  async function show(asked) {
    const { people: found } = await get("people", { find: asked.find ?? "", ...slice(asked) }, signal);
    if ((asked.find ?? "") !== find.value) return; // more has been typed since
    const none = asked.find ? note("Nobody has such a name.") : note("Nobody is named yet. Start with the ", link("#/unnamed", "unnamed"), ".");
    fill(list, found.length ? box("cards", found.slice(0, PAGE_SIZE).map(personCard)) : none, pager(asked, found));
  }
  find.oninput = () => {
    remember({ find: find.value });
    show({ find: find.value }).catch((error) => fill(list, element("p", { className: "message failed", role: "alert" }, error.message)));
  };
  await show(query);
  return [heading("People"), box("row", field("Find by name", find)), list];
}

export async function unnamed({ query, signal }) {
  const { groups } = await get("unnamed", slice(query), signal);
  const cards = groups.slice(0, PAGE_SIZE).map(({ records, pictures }) =>
    card(address("unnamed", pictures[0]), counted(records, "picture"), pictures));
  const about = groups.length
    ? note("Each group is the gallery's guess at one person, largest first. Open one to check and name it.")
    : note("There are no unnamed pictures here. ", link("#/add", "Add some"), ".");
  return [heading("Unnamed"), about, box("cards", cards), pager(query, groups)];
}
