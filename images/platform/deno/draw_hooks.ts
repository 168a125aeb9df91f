// What `draws.ts` needs on Deno. The deploy's loader imports this file too.

import { type Hooks, NODE_CRYPTO } from "../common/draws.ts";

export const DRAW_HOOKS: Hooks = {
  fileApis: [Deno],
  redirectImports() {
    const hooks = reexportNodeCrypto();
    return () => hooks.deregister();
  },
};

/** Deno fixes a built-in module's named exports in advance, so imports are led to the watched ones. */
function reexportNodeCrypto(): { deregister(): void } {
  const url = "data:text/javascript," + encodeURIComponent(`
    import crypto from "node:crypto";
    export * from "node:crypto";
    export const { ${NODE_CRYPTO.join(", ")} } = crypto;
    export default crypto;`);
  return process.getBuiltinModule("node:module").registerHooks({
    resolve(specifier, context, next) {
      const isImport = !context.conditions.includes("require") && context.parentURL !== url;
      return isImport && /^(node:)?crypto$/.test(specifier)
        ? { url, shortCircuit: true }
        : next(specifier, context);
    },
  });
}
