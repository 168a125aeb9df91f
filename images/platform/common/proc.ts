// What `/proc` says of this process. The synchronous file calls here wake no pool thread.

const fs = () => process.getBuiltinModule("node:fs");

const PLATFORM = new URL(".", import.meta.url).pathname;

/** Matches against `ID (NAME) STATE …`. */
export function hasThread(status: RegExp): boolean {
  return fs().readdirSync("/proc/self/task").some((task) => {
    try {
      return status.test(fs().readFileSync(`/proc/self/task/${task}/stat`, "utf8"));
    } catch {
      // The thread ended after it was listed.
      return false;
    }
  });
}

/** An addon: executable code that is not the runtime, the platform's or a system library. */
export function nativeLibrary(): string | undefined {
  const program = fs().readlinkSync("/proc/self/exe");
  const ownLibraries = program.replace(/[^/]*\/[^/]*$/, "lib/");
  for (const line of fs().readFileSync("/proc/self/maps", "utf8").split("\n")) {
    const path = /^\S+ r.x. \S+ \S+ \S+ +(\/.*)$/.exec(line)?.[1];
    if (path === undefined || path === program) continue;
    if (!["/lib", "/usr/lib", ownLibraries, PLATFORM].some((folder) => path.startsWith(folder))) {
      return path.slice(path.lastIndexOf("/") + 1);
    }
  }
}
