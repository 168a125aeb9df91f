// Gets the process ready for a snapshot, or says why its clones could not be made unique.

import { type DrawWatch, watchDraws } from "../common/draws.ts";
import { installFormBoundaries } from "./form_boundary.ts";
import { resources } from "./internals.ts";
import { random } from "./random.ts";

/**
 * `random.ts` leans on how Deno's generators work inside. A version is listed once the lab's tests of
 * clones have passed on it.
 */
const RESEEDABLE_DENOS = ["2.9.6"];

/** How long fetches begun at load get to finish. Init cuts off those that are left. */
const FETCH_WAIT_MS = 5_000;

/** A pool thread ends after ten idle seconds. */
const POOL_WAIT_MS = 30_000;

/** How long V8's own threads get to sweep after a collection. */
const SWEEP_WAIT_MS = 2_000;

const POLL_MS = 50;

let draws: DrawWatch | undefined;

/** Must run before the functions load, if this process is to be snapshotted with them. */
export function expectSnapshot(): void {
  prepareForClones();
  draws = watchDraws();
}

/** Why clones of this process would share a secret, if they would. */
export function sharedSecret(): string | undefined {
  const source = draws?.first?.source;
  return source && `it draws from ${source} while it loads, and every clone would repeat the value`;
}

/** Gives a reason for the owner if there must be no snapshot. `loaded`: tenant code has run. */
export async function park(loaded: boolean): Promise<string | undefined> {
  if (!RESEEDABLE_DENOS.includes(Deno.version.deno)) {
    return `Tindra cannot be sure to reseed the random generators of Deno ${Deno.version.deno}`;
  }
  prepareForClones();
  if (!loaded) return undefined;

  await until(() => !hasResource(/^fetch/), FETCH_WAIT_MS);
  const early = obstacle();
  if (early !== undefined) return early;

  // Each thread of Deno's blocking pool may hold a generator that only it can reach, and nothing
  // tells which do. Threads started after the restore seed themselves from the kernel.
  if (!await until(() => !hasThread(/\(tokio-/), POOL_WAIT_MS)) {
    return "it keeps doing file, DNS or crypto work in the background";
  }
  draws?.endImports();
  const late = obstacle();
  if (late === undefined) await settleHeap();
  return late;
}

/**
 * Loading may leave even a small heap just short of a collection, or in the middle of one. Every clone
 * would then do that work again, and copy each page that it marks or moves.
 */
async function settleHeap(): Promise<void> {
  collectGarbage();
  await until(() => !hasThread(/\(V8 .*\) R /), SWEEP_WAIT_MS);
}

function obstacle(): string | undefined {
  if (hasThread(/\(worker-/)) return "it starts a worker while it loads";
  if (hasResource(/^child$/)) return "it starts a process while it loads";
  const library = nativeLibrary();
  if (library !== undefined) return `it loads native code (${library})`;
  if (hasOtherContext()) return "it keeps a node:vm context that it made while loading";
  return sharedSecret();
}

async function until(condition: () => boolean, limitMs: number): Promise<boolean> {
  const deadline = performance.now() + limitMs;
  while (!condition()) {
    if (performance.now() > deadline) return false;
    await new Promise((resolve) => setTimeout(resolve, POLL_MS));
  }
  return true;
}

function hasResource(name: RegExp): boolean {
  return Object.values(resources()).some((kind) => name.test(kind));
}

/** Matches against `ID (NAME) STATE …`. The synchronous file calls here do not wake the pool. */
function hasThread(status: RegExp): boolean {
  for (const task of Deno.readDirSync("/proc/self/task")) {
    try {
      if (status.test(Deno.readTextFileSync(`/proc/self/task/${task.name}/stat`))) return true;
    } catch {
      // The thread ended after it was listed.
    }
  }
  return false;
}

/** An addon or FFI library: executable code that is neither Deno nor a system library it uses. */
function nativeLibrary(): string | undefined {
  for (const line of Deno.readTextFileSync("/proc/self/maps").split("\n")) {
    const path = /^\S+ r.x. \S+ \S+ \S+ +(\/.*)$/.exec(line)?.[1];
    if (path === undefined || path === Deno.execPath() || /^(\/usr)?\/lib/.test(path)) continue;
    return path.slice(path.lastIndexOf("/") + 1);
  }
  return hasResource(/^dynamicLibrary$/) ? "through Deno.dlopen" : undefined;
}

function hasOtherContext(): boolean {
  const v8 = process.getBuiltinModule("node:v8");
  const contexts = () => v8.getHeapStatistics().number_of_native_contexts;
  if (contexts() === 1) return false;

  // Some may be garbage. The collector's own counts too.
  collectGarbage();
  return contexts() > 2;
}

/** Collects and compacts the whole heap. Deno offers that only to a new context. */
function collectGarbage(): void {
  const v8 = process.getBuiltinModule("node:v8");
  v8.setFlagsFromString("--expose-gc");
  const collect = process.getBuiltinModule("node:vm").runInNewContext("gc");
  v8.setFlagsFromString("--no-expose-gc");
  collect();
}

let prepared = false;

/** Changes that only clones need, and that would slow the start of any other instance. */
function prepareForClones(): void {
  if (prepared) return;
  prepared = true;
  shareRandomWithNewContexts();
  installFormBoundaries();

  // A restore moves the wall clock and not the monotonic one.
  Object.defineProperty(performance, "timeOrigin", {
    configurable: true,
    get: () => timeOrigin(),
  });
}

/** The clocks' readings differ by rounding alone when they are this close. */
const CLOCK_SLACK_MS = 5;

let origin = performance.timeOrigin;

function timeOrigin(): number {
  const implied = Date.now() - performance.now();
  if (Math.abs(implied - origin) > CLOCK_SLACK_MS) origin = implied;
  return origin;
}

/** V8 seeds a new context's `Math.random` from a generator that is itself in the snapshot. */
function shareRandomWithNewContexts(): void {
  const vm = process.getBuiltinModule("node:vm");
  const { runInContext } = vm.Script.prototype;
  // The wrapper is made inside the context, so that it leads to nothing of ours.
  const installer = new vm.Script(`(draw) => {
    const { Math } = globalThis;
    if (typeof Math?.random === "function" && /\\[native code\\]/.test(Math.random)) {
      Math.random = function random() { return draw(); };
    }
  }`);
  const seen = new WeakSet<object>();
  const share = (context: object | undefined) => {
    if (typeof context !== "object" || context === null) return;
    if (seen.has(context) || !vm.isContext(context)) return;
    seen.add(context);
    runInContext.call(installer, context)(random);
  };

  vm.Script.prototype.runInContext = function (context, options) {
    share(context);
    return runInContext.call(this, context, options);
  };
  const { evaluate } = vm.Module.prototype;
  vm.Module.prototype.evaluate = function (options) {
    share(this.context);
    return evaluate.call(this, options);
  };
  const { compileFunction } = vm;
  vm.compileFunction = (code, params, options) => {
    share(options?.parsingContext);
    return compileFunction(code, params, options);
  };
}
