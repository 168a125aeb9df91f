import assert from "node:assert/strict";
import { type Cookie, deleteCookieLine, readCookie, setCookieLine } from "../common/cookies.ts";

Deno.test("a cookie is read raw, and the last of a name wins", () => {
  const header = 'a=1; flag;b="x%20y"; a=2=3 ; =4';
  const read = ["a", "b", "flag", "constructor"].map((name) => readCookie(header, name));
  assert.deepEqual(read, ["2=3", '"x%20y"', undefined, undefined]);
  assert.equal(readCookie(null, "a"), undefined);
});

Deno.test("attributes come in a fixed order, with no default path", () => {
  assert.equal(setCookieLine({ name: "a", value: "1" }), "a=1");
  const line = setCookieLine({
    unparsed: ["Priority=High"],
    expires: 1000,
    path: "/p",
    sameSite: "Lax",
    domain: "site.example",
    maxAge: 0,
    httpOnly: true,
    secure: true,
    value: "1",
    name: "a",
  });
  assert.equal(
    line,
    "a=1; Secure; HttpOnly; Max-Age=0; Domain=site.example; SameSite=Lax; Path=/p; " +
      "Expires=Thu, 01 Jan 1970 00:00:01 GMT; Priority=High",
  );
});

Deno.test("a prefixed name gets the attributes that browsers demand", () => {
  const rest = { value: "1", domain: "site.example", path: "/p" };
  assert.equal(setCookieLine({ name: "__Host-a", ...rest }), "__Host-a=1; Secure; Path=/");
  assert.match(setCookieLine({ name: "__Secure-a", ...rest }), /; Secure; Domain=/);
});

Deno.test("deleting expires the cookie, at the root unless told", () => {
  const expired = "Expires=Thu, 01 Jan 1970 00:00:00 GMT";
  assert.equal(deleteCookieLine({ name: "a" }), `a=; Path=/; ${expired}`);
  assert.equal(deleteCookieLine({ name: "a", path: "/p" }), `a=; Path=/p; ${expired}`);
});

Deno.test("text that would change a line's meaning is refused", () => {
  const faults: Partial<Cookie>[] = [
    ...[" ", '"', ",", ";", "\\", "\n", "\x7f", "é"].map((value) => ({ value })),
    ...["", "a b", "a=b"].map((name) => ({ name })),
    { path: "/; Secure" },
    { domain: "a\r\nb" },
    { unparsed: ["a\nb"] },
    { maxAge: -1 },
    { expires: NaN },
  ];
  for (const fault of faults) {
    assert.throws(() => setCookieLine({ name: "a", value: "1", ...fault }), /cookie/);
  }
});
