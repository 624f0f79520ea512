// Limiting an answer to a camera or a time. The address keeps times as seconds since 1970.

import { element, field, select } from "./dom.js";

const ZONE = Intl.DateTimeFormat().resolvedOptions().timeZone;

function timeBox(seconds) {
  const moment = new Date(1000 * seconds);
  const local = new Date(moment - 60000 * moment.getTimezoneOffset());
  return element("input", { type: "datetime-local", value: isNaN(local) ? "" : local.toISOString().slice(0, 16) });
}

export function filters(cameras, query) {
  const names = [...new Set([...cameras, query.camera].filter(Boolean))];
  const camera = select([["", "Any"], ...names.map((name) => [name, name])], query.camera);
  const [since, until] = [query.since, query.until].map(timeBox);
  const seconds = (input, more) => (input.value ? new Date(input.value) / 1000 + more : undefined);
  return {
    fields: [field("Camera", camera), field(`From (${ZONE})`, since), field(`Until (${ZONE})`, until)],
    where: () => ({ camera: camera.value || undefined, since: seconds(since, 0), until: seconds(until, 59.999) }),
  };
}
