// A person's sightings: a line for each camera, and each pass below.

import { remember } from "./address.js";
import { post } from "./api.js";
import { badge, box, button, counted, element, fill, form, message, note, when, where } from "./dom.js";
import { filters } from "./filters.js";
import { grid, picture, tile } from "./pictures.js";

const MOST_MARKS = 500; // on one line, beyond which they only overlap

function lines(sightings) {
  const timed = sightings.filter((one) => one.start !== null);
  if (!timed.length) return note("None has a time, so there is no timeline.");
  const [first, last] = [timed[0].start, timed.reduce((most, one) => Math.max(most, one.end), -Infinity)];
  const place = (seconds) => (100 * (seconds - first)) / (last - first || 1);
  const mark = (one) => element("span", {
    className: one.confirmed ? "pass sure" : "pass unsure",
    title: when(one.start),
    style: { left: `${place(one.start)}%`, width: `${place(one.end) - place(one.start)}%` },
  });
  const rows = [...Map.groupBy(timed, (one) => one.camera)].flatMap(([camera, own]) => {
    const apart = new Map(own.map((one) => [`${Math.round((place(one.start) * MOST_MARKS) / 100)} ${one.confirmed}`, one]));
    const ariaLabel = counted(own.length, "pass", "passes");
    return [element("span", {}, where(camera)), element("div", { className: "line", role: "img", ariaLabel }, [...apart.values()].map(mark))];
  });
  return box("timeline", rows, element("span"), box("ends", note(when(first)), note(when(last))));
}

function pass(one) {
  const length = one.end > one.start && badge(`${Math.round(one.end - one.start).toLocaleString()} s`);
  const marks = box("marks", one.confirmed ? badge("Confirmed", "sure") : badge("Suggested", "unsure"), length);
  return tile({ id: one.best, camera: one.camera, time: one.start }, picture(one.best), marks);
}

export function timeline(person, cameras, query, signal) {
  const { fields, where: wanted } = filters(cameras, query);
  const [shown, said] = [box(""), message()];
  const ask = (format, read) => post(`sightings?format=${format}`, { person: person.id, where: wanted() }, { signal, read });
  let turn = 0;

  async function show() {
    const own = ++turn;
    const { sightings } = await ask("json");
    if (own !== turn) return;
    const count = note(`${counted(sightings.length, "pass", "passes")}. Solid marks are confirmed, and hollow ones suggested.`);
    fill(shown, sightings.length ? [count, lines(sightings), grid(sightings, pass)] : note("No pass fits these filters."));
  }

  const save = (format) => button(`Save as ${format.toUpperCase()}`, () => said.run(async () => {
    const href = URL.createObjectURL(await ask(format, "blob"));
    element("a", { href, download: `sightings.${format}` }).click();
    URL.revokeObjectURL(href);
  }), "quiet");
  const refresh = () => show().catch((error) => said.run(() => Promise.reject(error)));
  const controls = form("row", refresh, fields, save("csv"), save("json"));
  controls.onchange = () => { remember(wanted()); refresh(); };
  return Object.assign(element("section", {}, element("h2", {}, "Sightings"), controls, said, shown), { refresh });
}
