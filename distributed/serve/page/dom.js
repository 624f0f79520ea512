// Making elements. Text is only ever added as text.

export function element(tag, properties = {}, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(properties)) {
    if (name === "list") made.setAttribute(name, value);
    else if (name === "style") Object.assign(made.style, value);
    else made[name] = value;
  }
  made.append(...children.flat().filter(Boolean));
  return made;
}

export const fill = (parent, ...children) => parent.replaceChildren(...children.flat().filter(Boolean));
export const box = (className, ...children) => element("div", { className }, ...children);
export const note = (...children) => element("p", { className: "note" }, ...children);
export const heading = (text) => element("h1", { tabIndex: -1 }, text);
export const link = (href, ...children) => element("a", { href }, ...children);
export const field = (text, input) => element("label", { className: "field" }, element("span", {}, text), input);
export const tick = (text, input) => element("label", { className: "tick" }, input, text);
export const badge = (text, kind = "") => element("span", { className: `badge ${kind}` }, text);
export const submit = (text) => element("button", { className: "primary" }, text);

export const button = (text, onclick, className = "") =>
  element("button", { type: "button", onclick, className }, text);

export function form(className, onsubmit, ...children) {
  const handler = (event) => {
    event.preventDefault();
    onsubmit();
  };
  return element("form", { className, onsubmit: handler }, ...children);
}

// `options` are pairs of a value and its text.
export function select(options, value) {
  const made = element("select", {}, options.map(([own, text]) => element("option", { value: own }, text)));
  if (options.some(([own]) => own === value)) made.value = value;
  return made;
}

export const modalities = (value) => select([["visible", "Visible"], ["infrared", "Infrared"]], value);

// A line that reports on the controls beside it.
export function message() {
  const line = element("p", { className: "message", role: "status" });
  const say = (text, kind) => {
    line.className = `message ${kind}`;
    line.textContent = text ?? "";
    if (text) line.scrollIntoView({ block: "nearest" });
  };
  let isRunning = false;
  line.say = (text) => say(text, "done");
  // Does one thing at a time, and shows the text that it returns, or its error.
  line.run = async (work) => {
    if (isRunning) return;
    isRunning = true;
    say("", "");
    try {
      line.say(await work());
    } catch (error) {
      if (error.name !== "AbortError") say(error.message, "failed");
    }
    isRunning = false;
  };
  return line;
}

export const counted = (count, one, many = `${one}s`) => `${count.toLocaleString()} ${count === 1 ? one : many}`;
export const nameOf = (person) => person.name ?? `Nameless ${person.id}`;

const MOMENT = new Intl.DateTimeFormat(undefined, {
  year: "numeric", month: "short", day: "numeric",
  hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23", timeZoneName: "short",
});
export const when = (seconds) => (seconds === null ? "Time unknown" : MOMENT.format(1000 * seconds));
export const where = (camera) => (camera === null ? "Camera unknown" : `Camera ${camera}`);
