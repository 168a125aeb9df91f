// Modules imported by URL. As in Deno, each is downloaded once and then kept.

import { createHash } from "node:crypto";
import { Refusal } from "./messages.ts";

const TIMEOUT_MS = 60_000;

export interface Download {
  /** After redirects, so that relative imports start from the right place. */
  url: string;
  type: string;
  bytes: Uint8Array<ArrayBuffer>;
}

export function digest(data: string | Uint8Array): string {
  return createHash("sha256").update(data).digest("hex");
}

export class Remote {
  readonly #downloads = new Map<string, Promise<Download>>();
  #room: number;

  constructor(private readonly dir: string, private readonly maxBytes: number) {
    this.#room = maxBytes;
  }

  get(url: string): Promise<Download> {
    const download = this.#downloads.get(url) ?? this.#obtain(url);
    this.#downloads.set(url, download);
    return download;
  }

  async #obtain(url: string): Promise<Download> {
    // What the owner's own machine serves is work in progress.
    if (/^(localhost|127\.[\d.]+|\[::1\])$/.test(new URL(url).hostname)) return await this.#download(url);

    const path = `${this.dir}/${digest(url)}`;
    const kept = await Deno.readFile(path).catch(() => undefined);
    if (kept) {
      const end = kept.indexOf(10);
      return { ...JSON.parse(new TextDecoder().decode(kept.subarray(0, end))), bytes: kept.slice(end + 1) };
    }
    const { bytes, ...head } = await this.#download(url);
    await Deno.mkdir(this.dir, { recursive: true });
    const draft = await Deno.makeTempFile({ dir: this.dir });
    await Deno.writeFile(draft, new Blob([JSON.stringify(head), "\n", bytes]).stream());
    await Deno.rename(draft, path);
    return { ...head, bytes };
  }

  async #download(url: string): Promise<Download> {
    try {
      const response = await fetch(url, { signal: AbortSignal.timeout(TIMEOUT_MS) });
      if (!response.ok) throw new Error(`the server answered ${response.status}`);
      const chunks = [];
      for await (const chunk of response.body ?? []) {
        this.#room -= chunk.length;
        if (this.#room < 0) throw new Error(`downloads exceed the limit of ${this.maxBytes} bytes`);
        chunks.push(chunk);
      }
      const type = response.headers.get("content-type") ?? "";
      return { url: response.url, type, bytes: await new Blob(chunks).bytes() };
    } catch (error) {
      const { message, cause } = error as Error;
      throw new Refusal(`cannot download ${url}: ${cause instanceof Error ? cause.message : message}`);
    }
  }
}
