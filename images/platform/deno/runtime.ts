// All that the core needs of Deno.

export * from "./clones.ts";
export * from "./messages.ts";
export * from "./process.ts";
export * from "./request_view.ts";
export * from "./sockets.ts";
