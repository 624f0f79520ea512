// #/add: putting pictures into the gallery.

import { get, multipart, post } from "./api.js";
import { nameBox } from "./dialogs.js";
import { box, counted, element, field, form, heading, link, message, modalities, note, submit, tick } from "./dom.js";
import { chooser } from "./query.js";

const AT_ONCE = 16;

export async function add({ signal }) {
  const { cameras } = await get("stats", {}, signal);
  const [modality, said, count] = [modalities("visible"), message(), note("No pictures are chosen.")];
  const camera = element("input", { list: "cameras" });
  const known = element("datalist", { id: "cameras" }, cameras.map((value) => element("option", { value })));
  const time = element("input", { type: "datetime-local", step: 1 });
  const onePass = element("input", { type: "checkbox" });
  const [person, names] = nameBox();
  let files = [];
  let track;

  function choose(more) {
    files.push(...more);
    track ??= `upload-${Date.now()}`;
    count.textContent = `${counted(files.length, "picture")} chosen.`;
  }

  async function upload() {
    if (!files.length) throw new Error("Choose some pictures first.");
    const facts = { modality: modality.value, camera: camera.value, person: person.value };
    Object.assign(facts, { time: time.value && new Date(time.value).toISOString(), track: onePass.checked ? track : "" });
    const [total, warnings] = [files.length, new Set()];
    while (files.length) {
      const reply = await post("images", multipart(files.slice(0, AT_ONCE), facts)).catch((error) => {
        const added = total - files.length;
        if (error.status === 422) files = []; // the same files would be refused again
        choose([]);
        throw new Error(`${added} of ${total} were added. ${error.message}`);
      });
      for (const warning of reply.warnings ?? []) warnings.add(warning);
      files = files.slice(AT_ONCE);
      choose([]);
    }
    track = undefined;
    return [`Added ${counted(total, "picture")}.`, ...warnings].join(" ");
  }

  const fields = [
    field("Taken by a camera that is", modality),
    field("Camera, if known", camera),
    field("Time, if known, in your own zone", time),
    field("Person, if you are sure", person),
    tick("They are one pass of one person", onePass),
  ];
  const controls = form("stack narrow", () => said.run(upload), chooser("Choose or drop pictures", choose), count, fields, known, names, submit("Add"), said);
  controls.addEventListener("dropped", (event) => choose(event.detail));
  controls.id = "takes-drops";
  const about = note("Each must be a crop of one person. For video, use reid crops. New pictures appear among the ", link("#/unnamed", "unnamed"), ", or as suggestions.");
  return [heading("Add pictures"), about, box("", controls)];
}
