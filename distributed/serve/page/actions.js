// What an operator can do to chosen pictures. Each action returns what to tell them.

import { get, postIds } from "./api.js";
import { ask, askToErase, exactly, nameBox } from "./dialogs.js";
import { counted, field, form, note, submit } from "./dom.js";

function outcome(done, records, verb) {
  const gone = records.length - done;
  if (!done) throw new Error("Those pictures are no longer in the gallery: someone has erased them.");
  return `${verb} ${counted(done, "picture")}.${gone ? ` ${gone} had been erased meanwhile.` : ""}`;
}

export const confirm = async (records, person) =>
  outcome(await postIds("names", records, { person: person.id }), records, "Confirmed");

export const detach = async (records) => outcome(await postIds("people/detach", records), records, "Detached");

export async function erase(records) {
  return (await askToErase(records)) && outcome(await postIds("erasures", records), records, "Erased");
}

// Someone else may have named the pictures since they were shown.
async function asTheyAreNow(records) {
  const now = await get("block", { id: records[0].id }).then((block) => block.records, () => []);
  const byId = new Map(now.map((record) => [record.id, record]));
  return records.map((record) => byId.get(record.id) ?? record);
}

async function name(records, input) {
  const text = input.value.trim();
  if (!text) throw new Error("Type a name first.");
  const known = (await input.person())?.person;
  const taken = (await asTheyAreNow(records)).filter((one) => one.person_id && one.person_id !== known?.id);
  const question = `Give ${counted(taken.length, "confirmed picture")} to ${text}?`;
  if (taken.length && !(await ask(question, "Move them", note("They are someone else's now."), exactly(taken)))) return;
  const done = outcome(await postIds("names", records, { person: text }), records, "Named");
  return `${done} ${text} ${known ? "was known already" : "is a new person"}.`;
}

// `act(work)` runs an action on the chosen records.
export function namingForm(label, verb, act) {
  const [input, options] = nameBox();
  return form("row", () => act((records) => name(records, input)), field(label, input), options, submit(verb));
}
