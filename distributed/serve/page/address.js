// Each view's address: #/view/id?query. An id is in the fragment, so it reaches no log.

import { box, link } from "./dom.js";

export const PAGE_SIZE = 24;

export function address(view, id, query = {}) {
  const given = new URLSearchParams(Object.entries(query).filter(([, value]) => value));
  return `#/${view}${id ? `/${encodeURIComponent(id)}` : ""}${given.size ? `?${given}` : ""}`;
}

export function here() {
  const [, view, id, query] = location.hash.match(/^#\/([^/?]*)\/?([^?]*)\??(.*)/) ?? [];
  return { view, id: decodeURIComponent(id ?? ""), query: Object.fromEntries(new URLSearchParams(query)) };
}

// Changes the address, and leaves the view as it is.
export function remember(query) {
  history.replaceState(null, "", address(here().view, here().id, query));
}

// Opens an address, even the present one. The new view shows `news`, if there is any.
export function go(hash, news) {
  if (hash !== location.hash) history.pushState(null, "", hash);
  dispatchEvent(new CustomEvent("hashchange", { detail: news }));
}

export const pageOf = (query) => Math.max(1, parseInt(query.page) || 1);

// One more than a page is asked for, to learn whether another follows.
export const slice = (query) => ({ start: (pageOf(query) - 1) * PAGE_SIZE, count: PAGE_SIZE + 1 });

export function pager(query, found) {
  const page = pageOf(query);
  const to = (other) => address(here().view, "", { ...query, page: other });
  const hasNext = found.length > PAGE_SIZE;
  if (page === 1 && !hasNext) return null;
  return box("row", page > 1 && link(to(page - 1), "Previous"), `Page ${page}`, hasNext && link(to(page + 1), "Next"));
}
