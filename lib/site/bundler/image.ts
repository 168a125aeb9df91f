// The folder that becomes the function image.

import { dirname, join } from "node:path";
import { Refusal } from "./messages.ts";

export class Image {
  /** Whether it holds a native addon. */
  native = false;
  #size = 0;

  constructor(private readonly dir: string, private readonly maxBytes: number) {}

  write(path: string, data: string | Uint8Array): void {
    const bytes = typeof data === "string" ? new TextEncoder().encode(data) : data;
    Deno.writeFileSync(this.#reserve(path, bytes.length), bytes);
  }

  copy(path: string, from: string): void {
    Deno.copyFileSync(from, this.#reserve(path, Deno.statSync(from).size));
  }

  link(path: string, target: string): void {
    Deno.symlinkSync(target, this.#reserve(path, 0));
  }

  #reserve(path: string, size: number): string {
    this.#size += size;
    if (this.#size > this.maxBytes) {
      throw new Refusal(`${path} takes the function image past the limit of ${this.maxBytes} bytes`);
    }
    this.native ||= path.endsWith(".node");
    const host = join(this.dir, path);
    Deno.mkdirSync(dirname(host), { recursive: true });
    return host;
  }
}
