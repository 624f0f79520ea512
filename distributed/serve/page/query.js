// The pictures of a search. On each, a box can mark the person.

import { post } from "./api.js";
import { box, button, element, field, fill, note } from "./dom.js";
import { show } from "./pictures.js";

const SIDES = ["Left", "Top", "Right", "Bottom"];

export const query = { pictures: [], modality: "infrared", waiting: [] }; // kept between views

// The service turns any format that it reads into one that a browser shows.
export async function accept(files) {
  const pictures = [];
  for (const file of files) {
    const preview = await post("preview", file, { read: "blob" }).catch((error) => {
      throw new Error(`${file.name}: ${error.message}`);
    });
    pictures.push({ file, preview, sides: [0, 0, 100, 100] });
  }
  return pictures;
}

export async function fileOf({ file, preview, sides }) {
  if (String(sides) === "0,0,100,100") return file;
  const whole = await createImageBitmap(preview);
  const [left, top, right, bottom] = sides.map((side, at) => Math.round((side * (at % 2 ? whole.height : whole.width)) / 100));
  if (right - left < 4 || bottom - top < 4) throw new Error(`The box on ${file.name} is too small.`);
  const canvas = new OffscreenCanvas(right - left, bottom - top);
  canvas.getContext("2d").drawImage(whole, -left, -top);
  return new File([await canvas.convertToBlob()], file.name);
}

// The box is drawn with a pointer, or typed as percentages.
export function editor(picture, changed, removed) {
  const outline = box("outline");
  const image = show(element("img", { alt: `The query ${picture.file.name}`, draggable: false }), picture.preview);
  const frame = box("frame", image, outline);
  image.addEventListener("load", () => frame.classList.toggle("wide", image.naturalWidth > image.naturalHeight));
  const inputs = SIDES.map(() => element("input", { type: "number", min: 0, max: 100, step: "any" }));
  function set(sides) {
    const [left, top, right, bottom] = (picture.sides = sides);
    outline.style.inset = `${top}% ${100 - right}% ${100 - bottom}% ${left}%`;
    inputs.forEach((input, at) => { input.value = Math.round(sides[at]); });
  }
  function point(event) {
    const { left, top, width, height } = image.getBoundingClientRect();
    return [(event.clientX - left) / width, (event.clientY - top) / height].map((share) => 100 * Math.min(1, Math.max(0, share)));
  }
  frame.onpointerdown = (down) => {
    const [x, y] = point(down);
    const before = picture.sides;
    frame.setPointerCapture(down.pointerId);
    frame.onpointermove = (move) => {
      const [u, v] = point(move);
      set([Math.min(x, u), Math.min(y, v), Math.max(x, u), Math.max(y, v)]);
    };
    frame.onlostpointercapture = () => {
      frame.onpointermove = null;
      const [left, top, right, bottom] = picture.sides;
      if (picture.sides === before || Math.min(right - left, bottom - top) < 1) set(before);
      else changed();
    };
  };
  for (const input of inputs) {
    input.onchange = () => { set(inputs.map((one) => Math.min(100, Math.max(0, Number(one.value))))); changed(); };
  }
  set(picture.sides);
  const typed = element("details", {}, element("summary", {}, "Type the box, in percent"), box("sides", SIDES.map((side, at) => field(side, inputs[at]))));
  const whole = button("Whole picture", () => { set([0, 0, 100, 100]); changed(); }, "quiet");
  const made = box("editor");
  fill(made, frame, note("On a whole frame, drag a box around the person."), typed, box("row", whole, button("Remove", removed, "quiet")));
  return made;
}

export function chooser(text, chosen) {
  const input = element("input", { type: "file", multiple: true });
  input.onchange = () => {
    chosen([...input.files]);
    input.value = "";
  };
  return element("label", { className: "drop" }, text, input);
}
