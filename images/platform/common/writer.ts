// Writes a link's frames, with all that are ready in one system call.

import { Outbox } from "./frames.ts";
import type { Socket } from "./types.ts";

export class Writer {
  /** Takes frames, which `flush` sends. */
  outbox = new Outbox();
  /** Set until all that has been flushed is written. */
  flushing: Promise<void> | undefined;
  /** The one that is being written, or that was last. */
  #written = new Outbox();

  constructor(private readonly socket: Socket | Promise<Socket>) {}

  flush(): void {
    this.flushing ??= this.#write();
  }

  async #write(): Promise<void> {
    do {
      try {
        // Meanwhile the other frames that are ready join this one.
        const socket = await this.socket;
        const full = this.outbox;
        this.outbox = this.#written;
        this.#written = full;
        await socket.write(full.take());
      } catch {
        // The reader fails too, and closes the link.
        this.outbox.take();
      }
    } while (this.outbox.length > 0);
    this.flushing = undefined;
  }
}
