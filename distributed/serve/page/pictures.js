// Records' pictures: one, a strip, or a grid to choose from.

import { address } from "./address.js";
import { send } from "./api.js";
import { badge, box, button, counted, element, link, note, when, where } from "./dom.js";

const AT_ONCE = 4;
const STEP = 60;
const queue = [];
let loading = 0;

// An <img> cannot send the token, so each thumbnail is fetched as it comes into view.
const watcher = new IntersectionObserver((entries) => {
  for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
    watcher.unobserve(target);
    queue.push(target);
  }
  load();
}, { rootMargin: "300px" });

function load() {
  while (loading < AT_ONCE && queue.length) {
    const image = queue.shift();
    if (!image.isConnected) continue;
    loading++;
    send(`thumbnail?${new URLSearchParams({ id: image.record })}`)
      .then(async (response) => show(image, await response.blob()))
      .catch(() => { image.alt = "No picture"; })
      .finally(() => { loading--; load(); });
  }
}

export function show(image, blob) {
  image.onload = () => URL.revokeObjectURL(image.src);
  image.src = URL.createObjectURL(blob);
  return image;
}

export function picture(id) {
  const image = element("img", { className: "picture", alt: "", record: id });
  watcher.observe(image);
  return image;
}

export const strip = (ids) => box("strip", ids.map(picture));
const described = (record) => `${record.id}, ${where(record.camera)}, ${when(record.time)}`;

export function searchLink(record) {
  const href = address("search", "", { like: record.id });
  return element("a", { href, ariaLabel: `Search from this picture: ${record.id}` }, "Search from this");
}

// `mark` is what an operator should know of it, such as its rank.
export function tile(record, main, mark) {
  const facts = [where(record.camera), when(record.time)].map((text) => element("span", {}, text));
  const infrared = record.modality === "infrared" && badge("Infrared");
  return element("figure", {}, main, element("figcaption", {}, box("marks", mark, infrared), facts, searchLink(record)));
}

export function linkedTile(record, href, mark) {
  return tile(record, element("a", { href, ariaLabel: `Open ${described(record)}` }, picture(record.id)), mark);
}

// Every record is counted, and reached by a button: none hides in an inner scroll area.
export function grid(records, make, more = () => {}) {
  const tiles = box("tiles");
  const count = note();
  const next = button("Show more", () => extend());
  function extend() {
    const shown = Math.min(records.length, tiles.children.length + STEP);
    tiles.append(...records.slice(tiles.children.length, shown).map(make));
    count.textContent = `Showing ${shown.toLocaleString()} of ${counted(records.length, "picture")}.`;
    count.hidden = next.hidden = shown === records.length;
    more();
  }
  extend();
  return box("", tiles, box("row", count, next));
}

// A grid in which nothing is chosen at first. `chosen()` returns the records that are.
export function picker(records, markOf = () => null) {
  const chosen = new Set();
  const boxes = new Map();
  const count = element("span", { className: "note", role: "status" });
  function refresh() {
    for (const [record, input] of boxes) input.checked = chosen.has(record);
    count.textContent = `${chosen.size.toLocaleString()} of ${records.length.toLocaleString()} chosen`;
  }
  function choose(some, isChosen) {
    for (const record of some) chosen[isChosen ? "add" : "delete"](record);
    refresh();
  }
  function make(record) {
    const onchange = () => choose([record], input.checked);
    const input = element("input", { type: "checkbox", ariaLabel: `Choose ${described(record)}`, onchange });
    boxes.set(record, input);
    return tile(record, element("label", { className: "choice" }, input, picture(record.id)), markOf(record));
  }
  const all = button(`Choose all ${records.length.toLocaleString()}`, () => choose(records, true), "quiet");
  const none = button("Choose none", () => choose(records, false), "quiet");
  const made = box("picker", box("row", all, none, count), grid(records.toSorted((a, b) => a.time - b.time), make, refresh));
  made.chosen = () => records.filter((record) => chosen.has(record));
  made.required = () => {
    if (!chosen.size) throw new Error("Choose some pictures first.");
    return made.chosen();
  };
  return made;
}

export const card = (href, title, ids, ...facts) =>
  element("article", { className: "card" }, element("h2", {}, link(href, title)), box("marks", facts), strip(ids));
