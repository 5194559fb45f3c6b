// The token is sent in a header. A cookie would go to every other port of this host too, and with
// the requests of other sites.

const KEY = "anabranch-token";
export const CREDENTIAL_CHANGED = "credential-changed";

export function token(): string | null {
  return sessionStorage.getItem(KEY) ?? localStorage.getItem(KEY);
}

export function setToken(value: string | null, scope: "tab" | "browser" = "tab"): void {
  sessionStorage.removeItem(KEY);
  localStorage.removeItem(KEY);
  if (value !== null) (scope === "tab" ? sessionStorage : localStorage).setItem(KEY, value);
  dispatchEvent(new Event(CREDENTIAL_CHANGED));
}
