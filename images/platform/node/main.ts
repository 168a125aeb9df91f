// The entry of an instance on Node.

import { start } from "../common/start.ts";

await start(process.argv.slice(2));
