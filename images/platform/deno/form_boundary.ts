// Gives each `FormData` body a multipart boundary that no other clone of the snapshot has.
//
// Deno draws boundaries from V8's own `Math.random`, which cannot be reseeded. So in a process that
// may be cloned, forms are encoded here before Deno sees them.

let encodesForms = false;

/** Must run before any function loads, so that the references they keep are to these. */
export function installFormBoundaries(): void {
  encodesForms = true;
  intercept("Request", (args) => args[1] = withOwnBoundary(args[1] as RequestInit | undefined));
  intercept("Response", (args) => {
    if (args[0] instanceof FormData) args[0] = encode(args[0]);
  });
}

export function withOwnBoundary(init: RequestInit | undefined): RequestInit | undefined {
  if (!encodesForms || !(init?.body instanceof FormData)) return init;
  // `init` may inherit its other fields.
  return Object.create(init, { body: { value: encode(init.body) } });
}

/** Replaces a global class with a constructor that first adjusts its arguments. */
function intercept(name: "Request" | "Response", adjust: (args: unknown[]) => void): void {
  const native = globalThis[name];
  function construct(...args: unknown[]): unknown {
    if (args.length > 0) adjust(args);
    const target: unknown = new.target;
    return Reflect.construct(native, args, target === construct ? native : new.target);
  }
  Object.defineProperties(construct, Object.getOwnPropertyDescriptors(native));
  native.prototype.constructor = construct;
  Reflect.set(globalThis, name, construct);
}

/** The HTML standard's multipart/form-data encoding. */
function encode(form: FormData): Blob {
  const boundary = `----${crypto.getRandomValues(new Uint8Array(14)).toHex()}`;
  const crlf = (text: string) => text.replace(/\r\n?|\n/g, "\r\n");
  const quoted = (text: string) => `"${text.replace(/[\r\n"]/g, encodeURIComponent)}"`;
  const parts: BlobPart[] = [];
  for (const [name, value] of form) {
    parts.push(`--${boundary}\r\nContent-Disposition: form-data; name=${quoted(crlf(name))}`);
    if (typeof value === "string") {
      parts.push("\r\n\r\n", crlf(value), "\r\n");
    } else {
      const type = value.type || "application/octet-stream";
      parts.push(
        `; filename=${quoted(value.name)}\r\nContent-Type: ${type}\r\n\r\n`,
        value,
        "\r\n",
      );
    }
  }
  parts.push(`--${boundary}--\r\n`);
  return new Blob(parts, { type: `multipart/form-data; boundary=${boundary}` });
}
