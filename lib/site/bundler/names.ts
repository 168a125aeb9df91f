// Takes out those of esbuild's `keepNames` calls that give a function the name that it has anyway.
//
// Each call redefines `name` whenever its closure is made, which cost a Hono app an eighth of its throughput.

import { type AnyNode, type CallExpression, parse } from "acorn";

const HELPER = /^var __name = \(target, value\) => /m;
const NAMING_OPERATORS = ["=", "&&=", "||=", "??="];

type Span = [start: number, end: number];

/** What it takes out becomes spaces, so the source map still holds. */
export function dropNeedlessNames(code: string, sourceType: "module" | "script"): string {
  if (!HELPER.test(code)) return code;
  let program;
  try {
    program = parse(code, { ecmaVersion: "latest", sourceType });
  } catch {
    // esbuild knows newer syntax than acorn does. The code is right as it is.
    return code;
  }
  const spans: Span[] = [];
  for (const node of descendants(program)) spans.push(...needlessWrapper(node), ...needlessStatements(node));

  let [result, at] = ["", 0];
  for (const [start, end] of spans.sort(([a], [b]) => a - b)) {
    result += code.slice(at, start) + code.slice(start, end).replace(/./g, " ");
    at = end;
  }
  return result + code.slice(at);
}

function* descendants(root: AnyNode): Generator<AnyNode> {
  const left = [root];
  for (let node; (node = left.pop());) {
    yield node;
    for (const child of Object.values(node).flat()) {
      if (typeof child?.type === "string") left.push(child);
    }
  }
}

/** In `const f = __name(() => {}, "f")`, all but the function. */
function needlessWrapper(node: AnyNode): Span[] {
  const [target, value] = binding(node);
  if (target?.type !== "Identifier" || target.name === "__proto__" || !givesName(value, target.name)) {
    return [];
  }
  const [inner] = value.arguments;
  const isAnonymous = inner?.type === "ArrowFunctionExpression" ||
    (inner?.type === "FunctionExpression" && !inner.id);
  return isAnonymous ? [[value.start, inner.start], [inner.end, value.end]] : [];
}

/** Where JavaScript names an anonymous function after its place: that place, and the value. */
function binding(node: AnyNode): (AnyNode | null | undefined)[] {
  switch (node.type) {
    case "VariableDeclarator":
      return [node.id, node.init];
    case "AssignmentPattern":
      return [node.left, node.right];
    case "AssignmentExpression":
      return NAMING_OPERATORS.includes(node.operator) ? [node.left, node.right] : [];
    case "Property":
    case "PropertyDefinition":
      return node.computed ? [] : [node.key, node.value];
    default:
      return [];
  }
}

/** Each `__name(f, "f");` that follows `function f() {}`. */
function needlessStatements(node: AnyNode): Span[] {
  if (node.type !== "BlockStatement") return [];
  return node.body.flatMap((statement, index): Span[] => {
    const before = node.body[index - 1];
    if (statement.type !== "ExpressionStatement" || before?.type !== "FunctionDeclaration") return [];
    const { expression: call } = statement;
    if (!givesName(call, before.id.name)) return [];
    const [named] = call.arguments;
    return named?.type === "Identifier" && named.name === before.id.name ? [[call.start, call.end]] : [];
  });
}

function givesName(node: AnyNode | null | undefined, name: string): node is CallExpression {
  if (node?.type !== "CallExpression") return false;
  const { callee, arguments: [, given] } = node;
  return callee.type === "Identifier" && callee.name === "__name" && given?.type === "Literal" &&
    given.value === name;
}
