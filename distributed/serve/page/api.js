// Calls to the service, with the token and with errors in an operator's words.

const IDS_AT_ONCE = 10000;
const busy = document.getElementById("busy");
let waiting = 0;

export const session = new EventTarget(); // says "refused" when the token is

export async function send(path, options = {}) {
  const headers = { Authorization: `Bearer ${sessionStorage.token}`, ...options.headers };
  let response;
  try {
    response = await fetch(`v1/${path}`, { ...options, headers });
  } catch (error) {
    if (error.name === "AbortError") throw error;
    throw new Error("The server cannot be reached, so this may not have been done. Try again when it is back.");
  }
  if (response.ok) return response;
  if (response.status === 401) session.dispatchEvent(new Event("refused"));
  const reply = await response.json().catch(() => ({}));
  throw Object.assign(new Error(reply.detail ?? `The server answered ${response.status}.`), { status: response.status });
}

async function shown(path, options, read = "json") {
  busy.hidden = !++waiting;
  try {
    return await (await send(path, options))[read]();
  } finally {
    busy.hidden = !--waiting;
  }
}

export const get = (path, query = {}, signal) => shown(`${path}?${new URLSearchParams(query)}`, { signal });

export function post(path, content, { signal, read } = {}) {
  if (content instanceof FormData || content instanceof Blob) {
    return shown(path, { method: "POST", body: content, signal }, read);
  }
  const headers = { "Content-Type": "application/json" };
  return shown(path, { method: "POST", body: JSON.stringify(content), headers, signal }, read);
}

// Posts records' ids, however many. Returns how many of them the gallery still had.
export async function postIds(path, records, rest = {}) {
  let total = 0;
  for (let at = 0; at < records.length; at += IDS_AT_ONCE) {
    const ids = records.slice(at, at + IDS_AT_ONCE).map((record) => record.id);
    total += Object.values(await post(path, { ids, ...rest }))[0];
  }
  return total;
}

export function multipart(files, fields) {
  const body = new FormData();
  for (const file of files) body.append("image", file);
  for (const [name, value] of Object.entries(fields)) {
    if (value !== "" && value !== undefined) body.append(name, typeof value === "object" ? JSON.stringify(value) : value);
  }
  return body;
}
