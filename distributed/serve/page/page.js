// Names and ids are users' text: they only ever reach textContent, value, title and alt.
const $ = (id) => document.getElementById(id);
const PAGE = 10;
const TOP = 100;
const BLANK = "data:image/svg+xml,<svg xmlns='http://www.w3.org/2000/svg'/>";
let token = new URLSearchParams(location.hash.slice(1)).get("token") ?? sessionStorage.token;
let query, firstBlock = 0, searches = 0;
history.replaceState(null, "", location.pathname);

async function request(path, body) {
  const headers = { Authorization: `Bearer ${token}` };
  if (body && !(body instanceof FormData)) {
    headers["Content-Type"] = "application/json";
    body = JSON.stringify(body);
  }
  const response = await fetch(`v1/${path}`, { method: body ? "POST" : "GET", headers, body });
  if (response.status === 401) show("sign-in");
  if (!response.ok) {
    throw new Error(response.status === 401 ? "That token is wrong." : (await response.json()).detail);
  }
  return response;
}
const json = async (...given) => (await request(...given)).json();

const guarded = (action) => async (event) => {
  event?.preventDefault();
  $("error").hidden = true;
  try {
    await action(event);
  } catch (error) {
    $("error").textContent = error.message;
    $("error").hidden = false;
  }
};

function show(view) {
  for (const id of ["sign-in", "search", "blocks"]) $(id).hidden = id !== view;
  for (const id of ["search", "blocks"]) $(`show-${id}`).ariaPressed = id === view;
  document.querySelector("nav").hidden = view === "sign-in";
}

function display(image, blob) {
  image.onload = () => URL.revokeObjectURL(image.src);
  image.src = URL.createObjectURL(blob);
}

// An <img> cannot send the token, so each thumbnail is fetched as it comes into view.
const thumbnails = new IntersectionObserver((entries) => {
  for (const { target, isIntersecting } of entries) {
    if (!isIntersecting) continue;
    thumbnails.unobserve(target);
    request(`thumbnail?${new URLSearchParams({ id: target.alt })}`)
      .then(async (response) => display(target, await response.blob()))
      .catch(() => {}); // a record may have none; its title still gives its id
  }
});

function card(records, note) {
  const article = $("card").content.firstElementChild.cloneNode(true);
  const names = [...new Set(records.map((record) => record.person).filter(Boolean))];
  article.querySelector("h2").textContent = names.join(", ") || `Block ${records[0].block}, unnamed`;
  article.querySelector(".note").textContent = note;
  for (const { id, person, modality, camera, time } of records) {
    const image = new Image();
    const when = time === null ? null : new Date(1000 * time).toLocaleString();
    image.src = BLANK;
    image.alt = id;
    image.title = [id, person, modality, camera, when].filter(Boolean).join("\n");
    article.querySelector(".pictures").append(image);
    thumbnails.observe(image);
  }
  return article;
}

const images = (count) => `${count} image${count === 1 ? "" : "s"}`;

function verdict({ hits, match, person, confidence }) {
  if (!hits.length) return "The gallery is empty.";
  if (match === null) return "These are suggestions only: the gallery is not calibrated.";
  const share = `The best hit is nearer than ${(100 * confidence).toFixed(1)}% of strangers come.`;
  return `${match ? `Match: ${person ?? "the first block"}` : "No match"}. ${share}`;
}

async function search() {
  if (!query) return;
  const form = new FormData(), turn = ++searches;
  form.append("image", query);
  form.append("top", TOP);
  for (const name of ["modality", "ranker"]) form.append(name, $(name).value);
  $("people").replaceChildren();
  $("verdict").textContent = $("verdict").className = "";
  const { results: [answer], warnings = [] } = await json("search", form);
  if (turn !== searches) return;
  $("verdict").textContent = [...warnings, verdict(answer)].join(" ");
  $("verdict").className = answer.match ? "match" : "";
  const people = [...Map.groupBy(answer.hits, (hit) => hit.block).values()].slice(0, PAGE);
  $("people").replaceChildren(...people.map((hits, place) => {
    const best = Math.max(...hits.map((hit) => hit.similarity));
    return card(hits.slice(0, 14), `Rank ${place + 1} · similarity ${best.toFixed(2)}`);
  }));
}

async function stats() {
  const { records, blocks, people, rankers } = await json("stats");
  if (!$("ranker").length) {
    $("ranker").append(...rankers.map((name) => new Option(name, name, name === "block", name === "block")));
  }
  $("stats").textContent = `${images(records)} · ${blocks} blocks · ${people} named`;
  return blocks;
}

async function browse(start = firstBlock) {
  const total = await stats();
  firstBlock = Math.max(0, Math.min(start, Math.floor((total - 1) / PAGE) * PAGE));
  const { blocks } = await json(`blocks?start=${firstBlock}&count=${PAGE}`);
  $("previous").disabled = firstBlock === 0;
  $("next").disabled = firstBlock + PAGE >= total;
  $("block-list").replaceChildren(...blocks.map((records) => {
    const article = card(records, images(records.length)), form = article.querySelector("form");
    // The ids that are shown, not the block's number: blocks may have changed since.
    const ids = records.map((record) => record.id);
    form.hidden = false;
    form.onsubmit = guarded(async () => {
      const person = form.querySelector("input").value;
      if (!person && !confirm(`Take the names off these ${images(ids.length)}?`)) return;
      await request("names", { ids, person: person || null });
      await browse();
    });
    form.querySelector(".erase").onclick = guarded(async () => {
      if (!confirm(`Erase these ${images(ids.length)} for good?`)) return;
      await request("erasures", { ids });
      await browse();
    });
    return article;
  }));
  show("blocks");
}

function choose(file) {
  if (!file) return;
  display($("preview"), query = file);
  $("preview").hidden = false;
  show("search");
  return search();
}

async function signIn() {
  if (!token) return show("sign-in");
  await stats();
  sessionStorage.token = token;
  show("search");
}

$("sign-in").onsubmit = guarded(() => { token = $("token").value.trim(); return signIn(); });
$("file").onchange = guarded(() => choose($("file").files[0]));
document.ondragover = (event) => event.preventDefault();
document.ondrop = guarded((event) => choose(event.dataTransfer.files[0]));
$("modality").onchange = $("ranker").onchange = guarded(search);
$("show-search").onclick = guarded(() => { show("search"); return search(); });
$("show-blocks").onclick = guarded(() => browse());
$("previous").onclick = guarded(() => browse(firstBlock - PAGE));
$("next").onclick = guarded(() => browse(firstBlock + PAGE));
guarded(signIn)();
