// The entry of an instance on Deno.

import { start } from "../common/start.ts";

await start(Deno.args);
