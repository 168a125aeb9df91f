// The control socket: takes init's orders and answers each with a report.

import { whenSettled } from "./background.ts";
import type { Host } from "./exchange.ts";
import { loadFunctions } from "./load.ts";
import { describe } from "./log.ts";
import { expectSnapshot, park, sharedSecret } from "./park.ts";
import { rekey } from "./random.ts";
import type { Socket } from "./types.ts";
import { fit, type Load, type Order, type Report, toLine } from "./wire.ts";

const encoder = new TextEncoder();

export class Control {
  /** A snapshot may have been taken, so this process may be one of many clones. */
  #parked = false;
  #loaded = false;
  #writing = Promise.resolve();

  constructor(
    private readonly socket: Socket,
    private readonly host: Host,
    private readonly entry: string,
  ) {}

  /** Obeys orders until init hangs up. No order waits for an earlier one. */
  async run(): Promise<void> {
    this.#send({ kind: "listening" });
    const buffer = new Uint8Array(16 * 1024);
    const decoder = new TextDecoder();
    let partial = "";
    for (let count; (count = await this.socket.read(buffer)) > 0;) {
      const text = decoder.decode(buffer.subarray(0, count), { stream: true });
      const lines = (partial + text).split("\n");
      partial = lines.pop()!;
      for (const line of lines) this.#obey(JSON.parse(line));
    }
  }

  #obey(order: Order): void {
    switch (order.kind) {
      case "start":
        if (this.#parked) rekey();
        if (order.load) this.#load(order.load).then((report) => this.#send(report));
        else this.#send(this.#resume());
        break;
      case "park":
        this.#parked = true;
        this.#park().then((report) => this.#send(report));
        break;
      case "ping":
        this.#send({ kind: "pong" });
        break;
      case "settle":
        whenSettled(() => this.#send({ kind: "settled" }));
        break;
    }
  }

  /** A timer may have drawn a value between parking and now, as it would in every clone. */
  #resume(): Report {
    const message = sharedSecret();
    return message === undefined ? { kind: "ready" } : { kind: "loadFailed", message };
  }

  async #load(load: Load): Promise<Report> {
    this.#loaded = true;
    try {
      if (load.snapshot) expectSnapshot();
      this.host.functions = await loadFunctions(this.entry, load);
      return { kind: "ready" };
    } catch (error) {
      return { kind: "loadFailed", message: fit(describe(error)) };
    }
  }

  async #park(): Promise<Report> {
    let reason;
    try {
      reason = await park(this.#loaded);
    } catch (error) {
      reason = `its state could not be checked: ${describe(error)}`;
    }
    return reason === undefined ? { kind: "parked" } : { kind: "unparkable", reason: fit(reason) };
  }

  #send(report: Report): void {
    this.#writing = this.#writing.then(() => this.socket.write(encoder.encode(toLine(report))));
  }
}
