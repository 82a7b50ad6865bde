// Gives an edited shader what wgsl/rewrite.py gave the original. Its lines keep their numbers.
// Browsers zero workgroup memory themselves.

import { entryPointIn, membersOf, wgslPattern, withoutComments } from "./wgsl.js";

const BARE_VARIABLE = wgslPattern(
  String.raw`[{}]|\bvar(?:\s*<\s*function\s*>\s*|\s+)\p{XID_Continue}+\s*:([^=;{}]+)(?=;)`,
);

/** In a loop, Firefox's compiler lets `var a: f32;` keep its last value. */
function* initialisers(code) {
  let depth = 0;
  for (const { 0: text, 1: type, index } of code.matchAll(BARE_VARIABLE)) {
    depth += { "{": 1, "}": -1 }[text] ?? 0;
    if (type && depth) yield [index + text.length, ` = ${type.replace(/\s+/g, " ")}()`];
  }
}

/** Hides each parameter behind its value in the whole grid, of which a dispatch is one part. */
function* wholeGridIds(code, { parameters, body, size }) {
  const sizes = [...size, "1", "1"].slice(0, 3).map((each) => `u32(${each})`);
  const inWholeGrid = (builtin, value) =>
    ({
      workgroup_id: `${value} + wo_grid.first`,
      global_invocation_id: `${value} + wo_grid.first * vec3u(${sizes})`,
      num_workgroups: "wo_grid.total",
    })[builtin] ?? value;
  const lets = parameters.map(({ name, type, builtin }) => {
    if (builtin) return `let ${name} = ${inWholeGrid(builtin, name)};`;
    const members = membersOf(code, type).map((each) =>
      inWholeGrid(each.builtin, `${name}.${each.name}`),
    );
    return `let ${name} = ${type}(${members});`;
  });
  yield [body.start, ` { ${lets.join(" ").replace(/\s+/g, " ")} {`];
  yield [body.end, "} } "];
}

/** `support` declares the runtime's own bindings and functions. */
export function wrapped(source, entryPoint, support) {
  const code = withoutComments(source);
  const entry = support.includes("wo_grid") && entryPointIn(code, entryPoint);
  const insertions = [...initialisers(code), ...(entry ? wholeGridIds(code, entry) : [])];
  let text = source;
  for (const [at, addition] of insertions.sort(([a], [b]) => a - b).reverse()) {
    text = text.slice(0, at) + addition + text.slice(at);
  }
  return `${text}\n${support}`;
}
