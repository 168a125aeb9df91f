// Reads what a serverless function exports, without running it. Netlify never runs a `config` either.

import { type AnyNode, type Expression, parse, type Program } from "acorn";
import { Refusal } from "./messages.ts";

export interface Exports {
  /** Whether it may have a `handler` or a default export. */
  hasHandler: boolean;
  usesImports: boolean;
  config: unknown;
}

/** Stands for an export whose value is in another module. */
const ELSEWHERE = Symbol();

type Value = AnyNode | typeof ELSEWHERE;

const COMMONJS_HANDLER = /exports(\.|, ")(handler|default)\b|\bhandler: \(\) =>/;

export function readExports(code: string): Exports {
  const options = { ecmaVersion: "latest", allowReturnOutsideFunction: true } as const;
  let program;
  try {
    program = parse(code, { ...options, sourceType: "module" });
  } catch {
    program = parse(code, { ...options, sourceType: "script" });
  }
  const module = new Module(program);
  return {
    hasHandler: ["handler", "default", "*"].some((name) => module.exports.has(name)) ||
      COMMONJS_HANDLER.test(code),
    usesImports: program.body.some(({ type }) => /^(Import|Export)/.test(type)),
    config: module.config(),
  };
}

class Module {
  /** `*` means that there may be others. */
  readonly exports = new Map<string, Value>();
  readonly #constants = new Map<string, AnyNode>();
  /** The local name of `schedule` from `@netlify/functions`. */
  #scheduleHelper = "schedule";

  constructor(program: Program) {
    for (const statement of program.body) this.#read(statement);
  }

  config(): unknown {
    const declared = this.exports.get("config") ?? this.#property(this.exports.get("default"), "config");
    if (declared !== undefined) return this.#evaluate(declared, "config");
    const handler = this.#resolve(this.exports.get("handler"));
    if (handler?.type !== "CallExpression" || !this.#isScheduleHelper(handler.callee)) return null;
    return { schedule: this.#evaluate(handler.arguments[0] ?? ELSEWHERE, "schedule") };
  }

  #read(node: AnyNode): void {
    switch (node.type) {
      case "ImportDeclaration":
        for (const it of node.specifiers) {
          if (it.type === "ImportSpecifier" && nameOf(it.imported) === "schedule") {
            this.#scheduleHelper = it.local.name;
          }
        }
        break;
      case "VariableDeclaration":
        for (const { id, init } of node.declarations) {
          if (id.type === "Identifier" && init) this.#constants.set(id.name, init);
        }
        break;
      case "ExportNamedDeclaration":
        for (const it of node.specifiers) {
          this.exports.set(nameOf(it.exported)!, node.source ? ELSEWHERE : it.local);
        }
        if (node.declaration?.type === "VariableDeclaration") {
          this.#read(node.declaration);
          for (const { id } of node.declaration.declarations) this.exports.set(nameOf(id) ?? "*", id);
        } else if (node.declaration) {
          this.exports.set(node.declaration.id.name, node.declaration);
        }
        break;
      case "ExportDefaultDeclaration":
        this.exports.set("default", node.declaration);
        break;
      case "ExportAllDeclaration":
        this.exports.set("*", ELSEWHERE);
        break;
      case "ExpressionStatement":
        if (node.expression.type === "AssignmentExpression") {
          this.#readCommonJs(dotted(node.expression.left), node.expression.right);
        }
    }
  }

  #readCommonJs(target: string, value: Expression): void {
    const name = /^(?:module\.)?exports\.(\w+)$/.exec(target)?.[1];
    if (name !== undefined) this.exports.set(name, value);
    if (target !== "module.exports") return;
    const object = this.#resolve(value);
    if (object?.type !== "ObjectExpression") return void this.exports.set("default", value);
    for (const it of object.properties) {
      if (it.type === "Property") this.exports.set(nameOf(it.key) ?? "*", it.value);
      else this.exports.set("*", ELSEWHERE);
    }
  }

  #isScheduleHelper(callee: AnyNode): boolean {
    const last = callee.type === "SequenceExpression" ? callee.expressions.at(-1)! : callee;
    return dotted(last).split(".").at(-1) === this.#scheduleHelper;
  }

  /** Follows names to the expression that they stand for. */
  #resolve(value: Value | undefined): AnyNode | undefined {
    let node = value === ELSEWHERE ? undefined : value;
    for (let steps = this.#constants.size; node?.type === "Identifier" && steps >= 0; steps--) {
      node = this.#constants.get(node.name);
    }
    return node;
  }

  #property(object: Value | undefined, name: string): AnyNode | undefined {
    const node = this.#resolve(object);
    if (node?.type !== "ObjectExpression") return undefined;
    for (const it of node.properties) {
      if (it.type === "Property" && nameOf(it.key) === name) return it.value;
    }
  }

  /** A value that cannot be known is refused: a lost `path` would leave the function open at its default URL. */
  #evaluate(value: Value, place: string): unknown {
    const node = this.#resolve(value);
    const inner = (part: AnyNode | null) => this.#evaluate(part ?? ELSEWHERE, place);
    switch (node?.type) {
      case "Literal":
        if (node.regex === undefined && node.bigint === undefined) return node.value;
        break;
      case "TemplateLiteral":
        return String.raw({ raw: node.quasis.map((it) => it.value.cooked!) }, ...node.expressions.map(inner));
      case "ArrayExpression":
        return node.elements.flatMap((it) => it?.type === "SpreadElement" ? inner(it.argument) : [inner(it)]);
      case "ObjectExpression":
        return Object.fromEntries(node.properties.flatMap((it) => {
          if (it.type === "SpreadElement") return Object.entries(inner(it.argument) ?? {});
          const key = it.computed ? String(inner(it.key)) : nameOf(it.key)!;
          return [[key, this.#evaluate(it.value, `${place}.${key}`)]];
        }));
      case "UnaryExpression":
        if (node.operator === "!") return !inner(node.argument);
        if (node.operator === "void") return null;
        break;
      case "BinaryExpression":
        if (node.operator === "*") return Number(inner(node.left)) * Number(inner(node.right));
        if (node.operator === "+") return (inner(node.left) as string) + (inner(node.right) as string);
    }
    throw new Refusal(
      `\`${place}\` is read without running the function, and its value cannot be told from this file\n` +
        "Write it out, or take it from a constant in the same file",
    );
  }
}

function nameOf(node: AnyNode): string | undefined {
  if (node.type === "Identifier") return node.name;
  return node.type === "Literal" ? String(node.value) : undefined;
}

/** Such as `module.exports.handler`. */
function dotted(node: AnyNode): string {
  if (node.type !== "MemberExpression") return nameOf(node) ?? "";
  return `${dotted(node.object)}.${nameOf(node.property)}`;
}
