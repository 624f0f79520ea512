// Draws /openapi.json: each route's fields, and a form that sends a request to this service.
import { element } from "./dom.js";

const $ = (id) => document.getElementById(id);
const FORM = "multipart/form-data";
let token, schemas;

const send = (path, options = {}) =>
  fetch(`.${path}`, { ...options, headers: { Authorization: `Bearer ${token}`, ...options.headers } });

const resolved = (schema) => (schema.$ref ? schemas[schema.$ref.split("/").pop()] : schema);

function typeOf(given) {
  const schema = resolved(given);
  if (schema.anyOf) return schema.anyOf.map(typeOf).join(" or ");
  if (schema.enum) return schema.enum.map((value) => JSON.stringify(value)).join(" or ");
  if (schema.items) return `[${typeOf(schema.items)}, …]`;
  if (schema.contentSchema) return `JSON text of ${typeOf(schema.contentSchema)}`;
  if (schema.properties) {
    return `{${Object.entries(schema.properties).map(([name, one]) => `${name}: ${typeOf(one)}`).join(", ")}}`;
  }
  if (schema.additionalProperties?.type) return `{name: ${typeOf(schema.additionalProperties)}}`;
  return schema.format === "binary" ? "file" : (schema.type ?? "anything");
}

function fields(title, { properties, required = [] }) {
  const rows = Object.entries(properties).map(([name, one]) => {
    const need = required.includes(name) ? "required" : `default ${JSON.stringify(one.default ?? null)}`;
    const cells = [name, typeOf(one), need, one.description ?? one.anyOf?.[0].description ?? ""];
    return element("tr", {}, ...cells.map((text) => element("td", {}, text)));
  });
  return element("table", {}, element("caption", {}, title), ...rows);
}

// A body to start from, with the required fields left empty.
function skeleton({ properties, required = [] }) {
  const pairs = required.map((name) => [name, properties[name].type === "array" ? [] : null]);
  return JSON.stringify(Object.fromEntries(pairs), null, 1);
}

function trial(method, path, parameters, body) {
  const inputs = parameters.map(({ name, required }) => element("input", { name, required }));
  const labels = inputs.map((input) => element("label", {}, `${input.name} `, input));
  const json = body ? [element("textarea", { value: skeleton(body), rows: 5, ariaLabel: "JSON body" })] : [];
  const output = element("pre", { role: "status" });

  async function onsubmit(event) {
    event.preventDefault();
    const query = new URLSearchParams();
    let filled = path;
    for (const { name, value } of inputs) {
      if (filled.includes(`{${name}}`)) filled = filled.replace(`{${name}}`, encodeURIComponent(value));
      else if (value) query.set(name, value);
    }
    if (/erasures|DELETE|POST.v1.retention/.test(method + path) && !confirm("Erase these records for good?")) return;
    try {
      const options = body ? { body: json[0].value, headers: { "Content-Type": "application/json" } } : {};
      const response = await send(`${filled}?${query}`, { method, ...options });
      const kind = response.headers.get("content-type") ?? "";
      const text = kind.startsWith("image") ? kind : await response.text();
      output.textContent = `${response.status}\n${kind.includes("json") ? JSON.stringify(JSON.parse(text), null, 1) : text}`;
    } catch (error) {
      output.textContent = `The service did not answer: ${error.message}`;
    }
  }
  return element("form", { onsubmit }, ...labels, ...json, element("button", {}, "Send"), output);
}

function route(path, method, { description, summary, parameters = [], requestBody, responses }) {
  const content = requestBody?.content ?? {};
  const bodies = Object.entries(content).map(([kind, { schema }]) =>
    fields(kind === FORM ? "As a multipart form" : "As JSON", resolved(schema)),
  );
  const json = content["application/json"]?.schema;
  const answer = responses[200].content?.["application/json"]?.schema;
  const returns = answer ? typeOf(answer) : (Object.keys(responses[200].content ?? {})[0] ?? "text");
  return element(
    "details",
    {},
    element("summary", {}, element("code", {}, `${method} ${path}`), ` ${description ?? summary}`),
    ...bodies,
    element("p", {}, "Returns ", element("code", {}, returns)),
    trial(method, path, parameters, json && resolved(json)),
  );
}

async function show() {
  const response = await send("/openapi.json").catch(() => null);
  $("error").hidden = $("sign-in").hidden = Boolean(response?.ok);
  if (!response?.ok) {
    $("error").textContent = response?.status === 401 ? "That token is wrong." : "The service did not answer.";
    return;
  }
  const { paths, components } = await response.json();
  schemas = components.schemas;
  const routes = Object.entries(paths).flatMap(([path, methods]) =>
    Object.entries(methods).map(([method, operation]) => route(path, method.toUpperCase(), operation)),
  );
  $("routes").replaceChildren(...routes);
}

$("sign-in").onsubmit = (event) => {
  event.preventDefault();
  token = $("token").value.trim();
  show();
};
if ((token = sessionStorage.token)) show();
