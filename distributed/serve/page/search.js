// #/search: by pictures, or with ?like= by a stored one.

import { remember } from "./address.js";
import { get, multipart, post } from "./api.js";
import { box, button, element, field, fill, form, heading, link, message, modalities, note, select, submit, tick } from "./dom.js";
import { filters } from "./filters.js";
import { answered } from "./hits.js";
import { picture } from "./pictures.js";
import { accept, chooser, editor, fileOf, query } from "./query.js";

const HITS = 30;
const RANKERS = {
  block: "Block: by all of a person's pictures (best)",
  cosine: "Cosine: by each picture alone",
  anfi: "ANFI: also by a picture's neighbours",
  aim: "AIM: less what neighbours dispute",
};

export async function search({ query: asked, signal }) {
  const stats = await get("stats", {}, signal);
  if (!stats.records) return [heading("Search"), note("The gallery is empty. ", link("#/add", "Add pictures"), " to begin.")];
  let like = query.waiting.length ? undefined : asked.like;
  let latest;
  const { fields, where } = filters(stats.cameras, asked);
  const modality = modalities(query.modality);
  const ranker = select(stats.rankers.map((name) => [name, RANKERS[name] ?? name]), asked.ranker ?? "block");
  const byTrack = element("input", { type: "checkbox", checked: !asked.every });
  const [editors, results, said] = [box("editors"), box("results"), message()];
  const taken = field("Taken by a camera that is", modality);

  async function ask(own) {
    const options = { top: HITS, ranker: ranker.value, by_track: byTrack.checked, where: where() };
    if (like) return answered(await post("search", { like: [like], ...options }, own));
    const files = await Promise.all(query.pictures.map(fileOf));
    const body = multipart(files, { modality: query.modality, together: true, ...options });
    return answered(await post("search", body, own), query.modality);
  }

  // Only the latest search may show its answer.
  async function run() {
    latest?.abort();
    const { signal: own } = (latest = new AbortController());
    if (signal.aborted) return;
    query.modality = modality.value;
    remember({ like, ...where(), ranker: ranker.value !== "block" && ranker.value, every: !byTrack.checked });
    if (!like && !query.pictures.length) return fill(results, note("Drop a picture anywhere on this page, or choose one."));
    fill(results, element("p", { className: "message plain", role: "status" }, "Searching…"));
    const failed = (error) => [element("p", { className: "message failed", role: "alert" }, error.message)];
    const shown = await ask({ signal: own }).catch(failed);
    if (own.aborted) return;
    fill(results, shown);
    shown[0].scrollIntoView({ block: "nearest" });
  }

  function draw() {
    const without = (gone) => () => { query.pictures = query.pictures.filter((one) => one !== gone); draw(); };
    const stored = like && box("editor", picture(like), note("With the rest of its pass."), button("Remove", () => { like = undefined; draw(); }, "quiet"));
    fill(editors, stored || query.pictures.map((one) => editor(one, run, without(one))));
    taken.hidden = Boolean(like);
    run();
  }

  const take = (files, kept) => said.run(async () => {
    query.pictures = [...kept, ...(await accept(files))];
    like = undefined;
    draw();
  });
  const choose = chooser("Add pictures of one person", (files) => take(files, like ? [] : query.pictures));
  const more = element("details", {}, element("summary", {}, "More options"), field("Rank by", ranker), tick("One hit for each pass", byTrack));
  // On a phone the answer comes below these, so they start folded.
  const open = Boolean(asked.camera || asked.since || asked.until) || matchMedia("(min-width: 701px)").matches;
  const limits = element("details", { open }, element("summary", {}, "Camera and time"), box("stack", fields));
  const controls = form("stack", run, taken, limits, more, submit("Search"));
  controls.onchange = run;
  if (query.waiting.length) take(query.waiting.splice(0), []);
  else draw();
  const caution = note("A match is a lead for a person to check, never proof of who someone is.");
  return [heading("Search"), box("split", box("stack", editors, choose, said, controls, caution), results)];
}
