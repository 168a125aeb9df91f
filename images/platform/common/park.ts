// Gets the process ready for a snapshot, or says why its clones could not be made unique.

import { cloning } from "#runtime";
import type { DrawWatch } from "./draws.ts";
import { hasThread, nativeLibrary } from "./proc.ts";
import { random } from "./random.ts";

/** How long fetches begun at load get to finish. Init cuts off those that are left. */
const FETCH_WAIT_MS = 5_000;

/** How long threads that may hold a generator get to end. */
const POOL_WAIT_MS = 30_000;

/** How long V8's own threads get to sweep after a collection. */
const SWEEP_WAIT_MS = 2_000;

const POLL_MS = 50;

let draws: DrawWatch | undefined;

/** How many V8 contexts there were before the functions loaded. Node keeps a second for itself. */
let ownContexts = 1;

/** Must run before the functions load, if this process is to be snapshotted with them. */
export function expectSnapshot(): void {
  prepareForClones();
  ownContexts = contexts();
  draws = cloning.watchDraws();
}

/** Why clones of this process would share a secret, if they would. */
export function sharedSecret(): string | undefined {
  const source = draws?.first?.source;
  return source && `it draws from ${source} while it loads, and every clone would repeat the value`;
}

/** Gives a reason for the owner if there must be no snapshot. `loaded`: tenant code has run. */
export async function park(loaded: boolean): Promise<string | undefined> {
  if (!cloning.tested.includes(cloning.version())) {
    return `Tindra cannot be sure to reseed the random generators of ${cloning.version()}`;
  }
  prepareForClones();
  if (!loaded) return undefined;

  await until(() => !cloning.isFetching(), FETCH_WAIT_MS);
  const early = obstacle();
  if (early !== undefined) return early;

  if (!await until(() => !cloning.hasUnreachableGenerator(), POOL_WAIT_MS)) {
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
  await until(() => !hasThread(/\(V8.*\) R /), SWEEP_WAIT_MS);
}

function obstacle(): string | undefined {
  if (cloning.hasWorker()) return "it starts a worker while it loads";
  if (cloning.hasChild()) return "it starts a process while it loads";
  const library = nativeLibrary() ?? cloning.foreignLibrary();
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

function hasOtherContext(): boolean {
  if (contexts() <= ownContexts) return false;

  // Some may be garbage. The collector's own counts too.
  collectGarbage();
  return contexts() > ownContexts + 1;
}

function contexts(): number {
  return process.getBuiltinModule("node:v8").getHeapStatistics().number_of_native_contexts;
}

/** Collects and compacts the whole heap. V8 offers that only to a new context. */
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
  cloning.prepare();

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
  // Node has it only behind a flag.
  if (vm.Module !== undefined) {
    const { evaluate } = vm.Module.prototype;
    vm.Module.prototype.evaluate = function (options) {
      share(this.context);
      return evaluate.call(this, options);
    };
  }
  const { compileFunction } = vm;
  vm.compileFunction = (code, params, options) => {
    share(options?.parsingContext);
    return compileFunction(code, params, options);
  };
}
