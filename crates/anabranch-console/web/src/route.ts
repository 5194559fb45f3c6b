// All that a page shows is in its link. It is in the fragment, which no server or proxy logs.

import { useEffect, useState } from "preact/hooks";

export type Params = Record<string, string | number | boolean | null | undefined>;

export interface Route {
  page: string;
  params: Partial<Record<string, string>>;
}

export function queryString(params: Params): string {
  const given = Object.entries(params).filter(([, value]) => (value ?? "") !== "");
  const text = new URLSearchParams(given.map(([name, value]) => [name, String(value)])).toString();
  return text && `?${text}`;
}

export function href(page: string, params: Params = {}): string {
  return `#/${page}${queryString(params)}`;
}

export function currentRoute(): Route {
  const [, page = "", query = ""] = /^#\/?([^?]*)\??(.*)$/s.exec(location.hash) ?? [];
  return { page, params: Object.fromEntries(new URLSearchParams(query)) };
}

export function go(page: string, params: Params = {}): void {
  location.hash = href(page, params);
}

/** Changes this page's link without a new entry in the history. */
export function amend(params: Params): void {
  const route = currentRoute();
  location.replace(href(route.page, { ...route.params, ...params }));
}

export function useRoute(): Route {
  const [route, setRoute] = useState(currentRoute);
  useEffect(() => {
    const update = (): void => setRoute(currentRoute());
    update();
    addEventListener("hashchange", update);
    return () => removeEventListener("hashchange", update);
  }, []);
  return route;
}
