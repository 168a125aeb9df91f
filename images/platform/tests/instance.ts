// Runs the real platform program in a real Deno, standing in for init, the agent and the edge. With
// `TINDRA_TEST_NODE` naming a Node, it runs in that.

import assert from "node:assert/strict";
import type { Handler } from "../common/exchange.ts";
import { serveLink } from "../common/link.ts";
import { takeResponse } from "../deno/messages.ts";
import { socketOf } from "../deno/sockets.ts";
import type { About, Call, Onward, Order, Outcome, Report, Step } from "../common/wire.ts";
import { ABOUT, CALL, ONWARD, OUTCOME, RETURN, toHeader } from "../common/wire.ts";
import { LinkClient } from "./link_client.ts";

export const ORIGIN = "https://site.example";

export const NODE = Deno.env.get("TINDRA_TEST_NODE");

/** For a test of something that only Deno has. */
export const DENO_ONLY = { ignore: NODE !== undefined };

export function denoStep(t: Deno.TestContext, name: string, fn: () => Promise<void>) {
  return t.step({ name, fn, ...DENO_ONLY });
}

const PART = new URL(NODE ? "../node/" : "../deno/", import.meta.url);
const IMPORTS = { "#runtime": PART + "runtime.ts" };
const NODE_HOOK = `process.getBuiltinModule("module").registerHooks({
  resolve: (name, context, next) => next(${JSON.stringify(IMPORTS)}[name] ?? name, context),
})`;
const FLAGS = NODE
  ? [
    "--experimental-transform-types",
    "--no-warnings",
    "--import=data:text/javascript," + encodeURIComponent(NODE_HOOK),
  ]
  : [
    ...["run", "-Aq", "--no-config", "--no-remote", "--unstable-no-legacy-abort"],
    "--import-map=data:application/json," +
    encodeURIComponent(JSON.stringify({ imports: IMPORTS })),
  ];

export type Log = Extract<Report, { kind: "log" }>;

/** A callback, as the edge received it. */
export interface Callback {
  path: string;
  headers: Headers;
  onward: Onward;
  body: string;
  way: "link" | "http";
}

export interface Visit extends RequestInit {
  path?: string;
  call?: Partial<Call>;
  about?: Partial<About>;
}

/** The text of an entry module. Each handler is copied as text, so it must not close over a value. */
export function entryOf(handlers: Record<string, Handler>, preamble = ""): string {
  const members = Object.entries(handlers).map(([name, code]) => `${name}: { default: ${code} }`);
  return `${preamble}\nexport default {\n${members.join(",\n")}\n};`;
}

export class Instance implements AsyncDisposable {
  /** Answers callbacks. */
  edge: (callback: Callback) => Response | Promise<Response> = () => new Response("origin");
  readonly callbacks: Callback[] = [];
  readonly folder = Deno.makeTempDirSync();

  readonly #socket = `${this.folder}/http.sock`;
  readonly #client = Deno.createHttpClient({ proxy: { transport: "unix", path: this.#socket } });
  readonly #stop = new AbortController();
  readonly #agent = Deno.serve(
    { path: `${this.folder}/httpCalls.sock`, signal: this.#stop.signal, onListen() {} },
    (request) => this.#takeCallback(request, "http"),
  );
  readonly #calls = Deno.listen({ transport: "unix", path: `${this.folder}/calls.sock` });
  readonly #callLinks = this.#serveCallLinks();
  /** The link that callbacks last came on. */
  callLink: Deno.Conn | undefined;
  #child!: Deno.ChildProcess;
  #control!: Deno.Conn;
  link!: LinkClient;
  #reports!: ReadableStreamDefaultReader<string>;
  #logs!: ReadableStreamDefaultReader<string>;
  #visits = 0;

  /** An instance whose server listens, with no functions. */
  static async boot(): Promise<Instance> {
    const instance = new Instance();
    await instance.#spawn();
    return instance;
  }

  static async with(handlers: Record<string, Handler>, preamble = ""): Promise<Instance> {
    const instance = await Instance.boot();
    assert.deepEqual(await instance.load(entryOf(handlers, preamble)), { kind: "ready" });
    return instance;
  }

  async #spawn(): Promise<void> {
    const { folder } = this;
    using init = Deno.listen({ transport: "unix", path: `${folder}/init.sock` });
    const addresses = ["link", "http", "calls", "httpCalls"].map((name) =>
      `unix:${folder}/${name}.sock`
    );
    this.#child = new Deno.Command(NODE ?? Deno.execPath(), {
      args: [
        ...FLAGS,
        `${PART.pathname}main.ts`,
        ...addresses,
        `${folder}/init.sock`,
        `${folder}/index.mjs`,
      ],
      env: { NO_COLOR: "1", DENO_NO_UPDATE_CHECK: "1" },
      stdout: "piped",
    }).spawn();
    this.#logs = linesOf(this.#child.stdout);
    const connected = await Promise.race([init.accept(), this.#child.status]);
    assert.ok(!("code" in connected), "the program ended before it listened");
    this.#control = connected;
    this.#reports = linesOf(connected.readable);
    assert.deepEqual(await this.report(), { kind: "listening" });
    this.link = await LinkClient.connect(`${folder}/link.sock`);
  }

  async #serveCallLinks(): Promise<void> {
    for await (const socket of this.#calls) {
      this.callLink = socket;
      // A test may have closed the socket.
      await serveLink(socketOf(socket), async (_, { target, ...init }) => {
        const request = new Request("http://agent" + target, init);
        return takeResponse(await this.#takeCallback(request, "link"));
      }).catch(() => {});
    }
  }

  async #takeCallback(request: Request, way: Callback["way"]): Promise<Response> {
    const { headers } = request;
    const callback = {
      path: request.url.slice(request.url.indexOf("/call/")),
      headers: new Headers(headers),
      onward: JSON.parse(headers.get(ONWARD) ?? "{}"),
      body: await request.text(),
      way,
    };
    this.callbacks.push(callback);
    return this.edge(callback);
  }

  load(entry: string, variables: Record<string, string> = {}, snapshot = false): Promise<Report> {
    Deno.writeTextFileSync(`${this.folder}/index.mjs`, entry);
    return this.ask({ kind: "start", load: { variables, snapshot } });
  }

  async tell(order: Order): Promise<void> {
    let bytes = new TextEncoder().encode(JSON.stringify(order) + "\n");
    while (bytes.length > 0) bytes = bytes.subarray(await this.#control.write(bytes));
  }

  async report(): Promise<Report> {
    return JSON.parse((await this.#reports.read()).value!);
  }

  async ask(order: Order): Promise<Report> {
    await this.tell(order);
    return await this.report();
  }

  /** The next line of standard output. */
  async logLine(): Promise<string> {
    return (await this.#logs.read()).value!;
  }

  async log(): Promise<Log> {
    return JSON.parse(await this.logLine());
  }

  /** The headers that the agent would add to a request for this chain. */
  invocation(chain: (string | Step)[], { path = "/page", call, about, body }: Visit = {}) {
    const whole: Call = {
      id: `request-${++this.#visits}`,
      url: ORIGIN + path,
      ip: "192.0.2.7",
      chain: chain.map((step) => typeof step === "string" ? { name: step } : step),
      body: body ? "inline" : "none",
      token: "secret",
      ...call,
    };
    const facts: About = {
      siteId: "s1",
      siteName: "site",
      siteUrl: "https://main.example",
      accountId: "a1",
      deployId: "d1",
      deployContext: "production",
      published: true,
      region: "north",
      ...about,
    };
    return { [CALL]: toHeader(whole), [ABOUT]: toHeader(facts), [RETURN]: "edge-1" };
  }

  visit(chain: (string | Step)[], visit: Visit = {}): Promise<Response> {
    const headers = { ...visit.headers, ...this.invocation(chain, visit) };
    return this.send(visit.path ?? "/page", { ...visit, headers });
  }

  /** A request as it is given: over the link, unless the agent would use HTTP for it. */
  send(path: string, init: RequestInit = {}): Promise<Response> {
    if (!(init.body instanceof ReadableStream) && !new Headers(init.headers).has("upgrade")) {
      return this.link.send(path, init);
    }
    return fetch("http://127.0.0.1" + path, { ...init, redirect: "manual", client: this.#client });
  }

  webSocket(chain: string[]): WebSocket {
    return new WebSocket("ws://127.0.0.1/", {
      headers: this.invocation(chain),
      client: this.#client,
    });
  }

  async text(chain: (string | Step)[], visit?: Visit): Promise<string> {
    const response = await this.visit(chain, visit);
    assert.equal(response.headers.get(OUTCOME), null);
    return await response.text();
  }

  async json(chain: (string | Step)[], visit?: Visit): Promise<unknown> {
    return JSON.parse(await this.text(chain, visit));
  }

  /** How a chain ended that gave no response, and any body that came with that. */
  async outcome(chain: (string | Step)[], visit?: Visit): Promise<Outcome & { body?: string }> {
    const response = await this.visit(chain, visit);
    const body = await response.text();
    assert.ok(response.headers.has(OUTCOME), `the chain answered: ${body}`);
    return { ...JSON.parse(response.headers.get(OUTCOME)!), ...body && { body } };
  }

  async [Symbol.asyncDispose](): Promise<void> {
    // The program ends when init hangs up.
    await this.#reports.cancel();
    await this.#child.status;
    await this.#logs.cancel();
    await this.link.close();
    this.#client.close();
    this.#stop.abort();
    this.#calls.close();
    await Promise.all([this.#agent.finished, this.#callLinks]);
    Deno.removeSync(this.folder, { recursive: true });
  }
}

function linesOf(bytes: ReadableStream<Uint8Array<ArrayBuffer>>) {
  let partial = "";
  const split = new TransformStream<string, string>(
    {
      transform(text, controller) {
        const lines = (partial + text).split("\n");
        partial = lines.pop()!;
        for (const line of lines) controller.enqueue(line);
      },
    },
    undefined,
    { highWaterMark: Infinity },
  );
  return bytes.pipeThrough(new TextDecoderStream()).pipeThrough(split).getReader();
}
