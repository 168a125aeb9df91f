// The console and errors, as log lines that name their function and request.

import { consoleFor, inspect, OWN_FRAMES, print } from "#runtime";
import { currentScope, type Scope } from "./scope.ts";
import { fit, type Level, toLine } from "./wire.ts";

/** Stack frames of this code and of the runtime's, which tell an owner nothing. */
const FOREIGN_FRAMES = [new URL("..", import.meta.url).pathname, ...OWN_FRAMES];

/** A line of a stack. A brace after the last one opens the error's properties. */
const FRAME = /\n +at .*[\d)](?=( \{)?$)/gm;

export function log(level: Level, message: string, scope = currentScope()): void {
  const line = toLine({
    kind: "log",
    level,
    message: fit(message),
    function: scope?.name,
    request: scope?.exchange.call.id,
    deploy: scope?.exchange.about.deployId,
  });
  (scope?.exchange.host.print ?? print)(line);
}

export function logError(error: unknown, scope?: Scope, prefix = ""): void {
  log("error", prefix + describe(error), scope);
}

/** A thrown value as its owner should read it, with its causes and the owner's stack frames. */
export function describe(error: unknown): string {
  let text;
  try {
    text = typeof error === "string" ? error : inspect(error);
  } catch {
    return "a value that cannot be shown";
  }
  return text.replace(
    FRAME,
    (frame) => FOREIGN_FRAMES.some((it) => frame.includes(it)) ? "" : frame,
  );
}

export function installConsole(): void {
  const attributed = consoleFor((level, text) => log(level, text.replace(/\n$/, "")));
  Object.assign(console, attributed);
}
