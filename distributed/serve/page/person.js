// #/person/ID: when and where someone was seen, and the corrections to who they are.

import { confirm, detach, erase, namingForm } from "./actions.js";
import { address, go } from "./address.js";
import { get, post, postIds } from "./api.js";
import { ask, exactly, nameBox } from "./dialogs.js";
import { box, button, counted, element, field, fill, form, heading, message, nameOf, note, submit } from "./dom.js";
import { picker } from "./pictures.js";
import { timeline } from "./timeline.js";

const confirmedOf = ({ records }) => records.filter((record) => record.person_id);
const suggestedOf = ({ records }) => records.filter((record) => !record.person_id);

async function eraseAll(id) {
  const now = await get("person", { person: id });
  const [confirmed, suggested] = [confirmedOf(now), picker(suggestedOf(now))];
  const others = suggestedOf(now).length && [element("h3", {}, "Only suggested as theirs: choose any to erase too"), suggested];
  const about = note(`This takes their name and these ${counted(confirmed.length, "confirmed picture")}. It cannot be undone.`);
  if (!(await ask(`Erase ${nameOf(now.person)}?`, "Erase for good", about, exactly(confirmed), ...(others || [])))) return;
  const count = await postIds("erasures", [...confirmed, ...suggested.chosen()]);
  go("#/people", `Erased ${nameOf(now.person)}, with ${counted(count, "picture")}.`);
}

async function merge(person, input) {
  const other = await input.person();
  if (!other) throw new Error("Nobody has that name.");
  const question = `Is ${nameOf(person)} the same person as ${nameOf(other.person)}?`;
  const about = note(`${counted(person.records, "picture")} will join these, under that name. Only splitting them by hand undoes it.`);
  if (!(await ask(question, "Merge", about, exactly(confirmedOf(other))))) return;
  const merged = await post("people/merge", { person: person.id, into: other.person.id });
  go(address("person", merged.id), `Merged into ${nameOf(merged)}.`);
}

export async function person({ id, query, signal }) {
  let [now, stats] = await Promise.all([get("person", { person: id }, signal), get("stats", {}, signal)]);
  const [title, said] = [heading(""), message()];
  const sightings = timeline(now.person, stats.cameras, query, signal);

  // The controls stay in place when the pictures change, and so keep their text and the focus.
  function section(name, about, recordsOf, controls) {
    const [top, holder, own] = [element("h2"), box(""), message()];
    let pictures;
    const act = (work) => own.run(async () => {
      const news = await work(pictures.required());
      return news && reload(news);
    });
    const actions = box("row", controls(act), button("Erase the chosen…", () => act(erase), "danger"));
    const draw = () => {
      const records = recordsOf(now);
      top.textContent = `${name} (${records.length.toLocaleString()})`;
      holder.hidden = actions.hidden = !records.length;
      fill(holder, (pictures = picker(records)));
    };
    return Object.assign(element("section", { ariaLabel: name }, top, note(about), holder, box("sticky", own, actions)), { draw });
  }

  const notThem = (act) => button("Not this person", () => act(detach));
  const splitOff = async (records) => {
    const made = await post("people/split", { ids: records.map((record) => record.id) });
    return `Split off ${counted(made.records, "picture")} as ${nameOf(made)}.`;
  };
  const sections = [
    section("Suggested", "The gallery's guesses. Nobody has confirmed these.", suggestedOf, (act) =>
      box("row", button("Confirm", () => act((records) => confirm(records, now.person)), "primary"), notThem(act))),
    section("Confirmed", "What an operator has said is this person.", confirmedOf, (act) =>
      box("row", namingForm("Move the chosen to", "Move", act), button("Split off", () => act(splitOff)), notThem(act))),
  ];
  const change = (path, body, news) => said.run(async () => {
    await post(path, { person: now.person.id, ...body });
    return reload(news);
  });
  const watch = button("", () => change("watch", { watched: !now.person.watched }, "The watch list is changed."));

  function draw() {
    title.textContent = nameOf(now.person);
    watch.textContent = now.person.watched ? "Stop watching" : "Watch";
    for (const one of sections) one.draw();
    sightings.refresh();
  }

  async function reload(news) {
    try {
      now = await get("person", { person: now.person.id }, signal);
    } catch (error) {
      if (error.status !== 404) throw error;
      return go("#/people", `${news} ${nameOf(now.person)} has no confirmed pictures left.`);
    }
    draw();
    return news;
  }

  const name = element("input", { value: now.person.name ?? "" });
  const [other, options] = nameBox();
  const controls = box(
    "row spaced",
    form("row", () => change("people/rename", { name: name.value }, "Renamed."), field("Name", name), submit("Rename")),
    form("row", () => said.run(() => merge(now.person, other)), field("Same person as", other), options, submit("Merge…")),
    box("row", watch, button("Erase this person…", () => said.run(() => eraseAll(now.person.id)), "danger")),
  );
  draw();
  return [title, controls, said, sightings, ...sections];
}
