// Asking before whatever cannot be undone, and showing exactly what it will take.

import { get } from "./api.js";
import { badge, box, button, counted, element, fill, nameOf, note } from "./dom.js";
import { grid, picture, tile } from "./pictures.js";

// Resolves to whether the operator agreed.
export function ask(title, yes, ...content) {
  const dialog = element("dialog", { ariaLabel: title });
  const no = Object.assign(button("Cancel", () => dialog.close()), { autofocus: true });
  const buttons = box("row sticky", no, button(yes, () => dialog.close("yes"), "danger filled"));
  fill(dialog, element("h2", {}, title), content, buttons);
  document.querySelector("main").append(dialog);
  dialog.showModal();
  dialog.scrollTop = 0;
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    };
  });
}

export const owner = (record) => record.person_id && badge(nameOf({ id: record.person_id, name: record.person }), "sure");
export const exactly = (records) => grid(records, (record) => tile(record, picture(record.id), owner(record)));

export const askToErase = (records) =>
  ask(`Erase ${counted(records.length, "picture")}?`, "Erase for good", note("This cannot be undone."), exactly(records));

// A text box that suggests people's names. `person()` finds whoever has the one typed.
export function nameBox() {
  const options = element("datalist", { id: `names-${Math.random()}` });
  const input = element("input", { list: options.id, autocomplete: "off" });
  const find = async (text) => (await get("people", { find: text, count: 10 })).people;
  input.oninput = async () => {
    const people = await find(input.value).catch(() => []);
    fill(options, people.map((one) => element("option", { value: one.name ?? one.id })));
  };
  input.person = () => get("person", { person: input.value }).catch((error) => {
    if (error.status !== 404) throw error;
  });
  return [input, options];
}
