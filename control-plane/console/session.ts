// Where the token is kept. It is not a cookie: a browser would send that to every port of this host,
// where tenants' sites may be, and with requests that other sites cause.

const KEY = "tindra.token";

export function storedToken(): string | null {
  return sessionStorage.getItem(KEY) ?? localStorage.getItem(KEY);
}

/** Unless it is `lasting`, it ends with the tab. */
export function storeToken(token: string, lasting: boolean): void {
  forgetToken();
  (lasting ? localStorage : sessionStorage).setItem(KEY, token);
}

export function forgetToken(): void {
  sessionStorage.removeItem(KEY);
  localStorage.removeItem(KEY);
}
