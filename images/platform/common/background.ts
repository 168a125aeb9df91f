// Work that outlasts its response. The agent keeps the instance running until none is left.

let pending = 0;
let waiting: (() => void)[] = [];

/** Counts `work` as pending until it settles. Reporting a rejection is left to the caller. */
export function keepAliveFor(work: Promise<unknown>): void {
  pending++;
  work.then(finish, finish);
}

function finish(): void {
  // Code that awaited the finished work may be about to add more.
  if (--pending === 0 && waiting.length > 0) setTimeout(announce);
}

function announce(): void {
  if (pending > 0) return;
  const callbacks = waiting;
  waiting = [];
  for (const callback of callbacks) callback();
}

/** Calls back once, as soon as no work is pending. */
export function whenSettled(callback: () => void): void {
  if (pending === 0) callback();
  else waiting.push(callback);
}
