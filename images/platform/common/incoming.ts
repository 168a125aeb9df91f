// The visitor's request as it arrived, whatever functions have done to it since.

import type { Edge } from "./edge.ts";
import type { Arrival, Bytes, RequestParts } from "./types.ts";
import { BODY_PATH, type Call, type HeaderList } from "./wire.ts";

export class Incoming implements RequestParts {
  readonly method: string;
  readonly url: string;

  constructor(
    private readonly exchange: { readonly call: Call; readonly edge: Edge },
    readonly arrival: Arrival,
    readonly headers: HeaderList,
    readonly inline: Bytes | undefined,
  ) {
    this.method = arrival.method;
    this.url = exchange.call.url;
  }

  /** A header's first line. */
  header(name: string): string | undefined {
    return this.headers.find((pair) => pair[0] === name)?.[1];
  }

  get takesBody(): boolean {
    return this.method !== "GET" && this.method !== "HEAD";
  }

  get asksForWebSocket(): boolean {
    return this.headers.some(([name, value]) => name === "upgrade" && /websocket/i.test(value));
  }

  pull(): ReadableStream<Uint8Array> | undefined {
    if (this.exchange.call.body !== "pull") return undefined;
    let opened: Promise<ReadableStreamDefaultReader<Uint8Array>> | undefined;
    const open = async () => {
      const response = await this.exchange.edge.call(BODY_PATH);
      if (response.status !== 200) {
        await response.body?.cancel();
        throw new TypeError("The request body is no longer available");
      }
      return response.body!.getReader();
    };
    return new ReadableStream({
      async pull(controller) {
        const { done, value } = await (await (opened ??= open())).read();
        if (done) controller.close();
        else controller.enqueue(value);
      },
      async cancel(reason) {
        await (await opened)?.cancel(reason);
      },
    }, { highWaterMark: 0 });
  }
}
