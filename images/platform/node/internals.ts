// Every use of Node's unpublished insides, and of our addon. One that is missing stops the start.

import { Server } from "node:net";
import { fileURLToPath } from "node:url";

/** libuv's handle for a stream socket. Node's public API refuses a descriptor of a vsock. */
export interface Pipe {
  /** Gives 0, or a negated error number. */
  open(descriptor: number): number;
}

interface PipeBinding {
  Pipe: new (kind: number) => Pipe;
  constants: { SOCKET: number; SERVER: number };
}

/** See `addon.rs`. */
interface Addon {
  reseed(): number;
  connectVsock(port: number): number;
  bindVsock(port: number): number;
}

const binding = (process as unknown as { binding?(name: string): PipeBinding }).binding?.(
  "pipe_wrap",
);
if (typeof binding?.Pipe?.prototype.open !== "function") {
  throw new Error(`Node ${process.versions.node} is not supported: it has no "pipe_wrap" binding`);
}
const startListening = Reflect.get(Server.prototype, "_listen2");
if (typeof startListening !== "function") {
  throw new Error(`Node ${process.versions.node} is not supported: servers have no "_listen2"`);
}
const { Pipe, constants } = binding;
const { dlopen } = process;

let loaded: Addon | undefined;

/** Only a microVM needs it. */
export function addon(): Addon {
  if (loaded !== undefined) return loaded;
  const module = { exports: {} as Addon };
  dlopen(module, fileURLToPath(new URL("./addon.node", import.meta.url)));
  return loaded = module.exports;
}

/** A handle on a vsock that is bound to `port`, or connected to that port of the host. */
export function vsock(port: number, role: "SERVER" | "SOCKET"): Pipe {
  const descriptor = role === "SERVER" ? addon().bindVsock(port) : addon().connectVsock(port);
  const pipe = new Pipe(constants[role]);
  const status = descriptor < 0 ? descriptor : pipe.open(descriptor);
  if (status < 0) throw new Error(`Cannot open vsock port ${port}: error ${-status}`);
  return pipe;
}

/** The public `listen()` takes a handle only if it is TCP. */
export function listenOn(server: Server, pipe: Pipe): void {
  startListening.call(Object.assign(server, { _handle: pipe }), null, -1, -1);
}
