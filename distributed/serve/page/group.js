// #/unnamed/ID: the block that holds a record, to check, name or erase picture by picture.

import { erase, namingForm } from "./actions.js";
import { address } from "./address.js";
import { get } from "./api.js";
import { owner } from "./dialogs.js";
import { box, button, counted, fill, heading, link, message, nameOf, note } from "./dom.js";
import { picker } from "./pictures.js";

export async function group({ id, signal }) {
  const [holder, about, said] = [box(""), note(), message()];
  let records, pictures;

  function show(found) {
    records = found;
    const named = records.find((record) => record.person_id);
    const person = named && link(address("person", named.person_id), nameOf({ id: named.person_id, name: named.person }));
    fill(about, `${counted(records.length, "picture")} that the gallery takes for one person. It may be wrong: choose those that are. `, person && ["It holds ", person, "."]);
    fill(holder, (pictures = picker(records, owner)));
  }

  // What was not chosen is still to be dealt with, so its block is shown next.
  const act = (work) => said.run(async () => {
    const chosen = new Set(pictures.required());
    const news = await work([...chosen]);
    if (!news) return;
    const next = records.find((record) => !chosen.has(record)) ?? records[0];
    const found = await get("block", { id: next.id }, signal).catch(() => ({ records: [] }));
    if (!signal.aborted) history.replaceState(null, "", found.records.length ? address("unnamed", next.id) : "#/unnamed");
    show(found.records);
    return news;
  });

  show((await get("block", { id }, signal)).records);
  const actions = box("row", namingForm("Name the chosen", "Name", act), button("Erase the chosen…", () => act(erase), "danger"));
  return [heading("A group of pictures"), about, holder, box("sticky", said, actions)];
}
