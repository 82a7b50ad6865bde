// Finds a few things in WGSL. It need not be valid: the compiler has the last word.

const WGSL_NAME = String.raw`\p{XID_Continue}+`;
const OVERRIDE = wgslPattern(
  String.raw`(?:@\s*id\s*\(([^)]*)\)\s*)?\boverride\s+(${WGSL_NAME})\s*(?::\s*(\w+)\s*)?(?:=([^;]*))?;`,
);

export function wgslPattern(text) {
  return new RegExp(text, "gu");
}

/** With spaces for its comments, so that all else stays in its place. */
export function withoutComments(source) {
  const pieces = [];
  let [depth, at] = [0, 0];
  while (at < source.length) {
    const next = depth ? /\/\*|\*\/|$/g : /\/\*|\/\/.*|$/g;
    next.lastIndex = at;
    const { 0: mark, index } = next.exec(source);
    pieces.push(depth ? " ".repeat(index - at) : source.slice(at, index), " ".repeat(mark.length));
    depth += { "/*": 1, "*/": -1 }[mark] ?? 0;
    at = index + mark.length;
  }
  return pieces.join("");
}

/** What the first bracket from `at` on encloses: its `start` and `end`, and its `items`. */
function enclosed(code, at) {
  const start = at + code.slice(at).search(/[({]/) + 1;
  const items = [""];
  let end = start;
  for (let depth = 0; end < code.length; end++) {
    depth += { "(": 1, "{": 1, ")": -1, "}": -1 }[code[end]] ?? 0;
    if (depth < 0) break;
    if (code[end] === "," && !depth) items.push("");
    else items[items.length - 1] += code[end];
  }
  return { start, end, items: items.map((item) => item.trim()).filter(Boolean) };
}

/** Parameters or members, each with its `name`, its `type`, and its `builtin` if it is one. */
function declaredIn(items) {
  return items.map((item) => {
    const [, name, type] = item.match(new RegExp(`(${WGSL_NAME})\\s*:\\s*(.*)`, "su")) ?? [];
    return { name, type, builtin: item.match(/builtin\s*\(\s*(\w+)/)?.[1] };
  });
}

export function membersOf(code, type) {
  const declarations = wgslPattern(String.raw`\b(alias|struct)\s+(${WGSL_NAME})\s*(?:=([^;]*))?`);
  const all = [...code.matchAll(declarations)];
  let found = all.find((each) => each[2] === type);
  for (let hops = 0; found?.[1] === "alias" && hops < all.length; hops++) {
    const target = found[3]?.trim();
    found = all.find((each) => each[2] === target);
  }
  return found?.[1] === "struct" ? declaredIn(enclosed(code, found.index).items) : [];
}

/** A compute function's `parameters`, its `body`, and the expressions of its workgroup `size`. */
export function entryPointIn(code, name) {
  const at = code.search(wgslPattern(String.raw`\bfn\s+${name}\s*\(`));
  const attribute = [...code.slice(0, Math.max(at, 0)).matchAll(/@\s*workgroup_size/g)].at(-1);
  if (!attribute) return null;
  const { items, end } = enclosed(code, at);
  const size = enclosed(code, attribute.index).items;
  return { parameters: declaredIn(items), body: enclosed(code, end), size };
}

/** Each override's `name`, and its `id`, `type` and `initial` expression where it has them. */
export function overridesIn(source) {
  return [...withoutComments(source).matchAll(OVERRIDE)].map(([, id, name, type, initial]) => ({
    name,
    id: id?.trim(),
    type,
    initial: initial?.trim(),
  }));
}

/** The first line that passes a pointer to a member or an element to a function of its own. */
export function linePassingPart(source) {
  const code = withoutComments(source);
  const named = (pattern) => [...code.matchAll(wgslPattern(pattern))].map((each) => each[1]);
  const functions = named(String.raw`\bfn\s+(${WGSL_NAME})`);
  const pointers = named(String.raw`\blet\s+(${WGSL_NAME})[^=;]*=\s*&[^;]*[.\[]`);
  const isPart = (argument) => /^&.*[.[]/s.test(argument) || pointers.includes(argument);
  const call = [...code.matchAll(wgslPattern(String.raw`(${WGSL_NAME})\s*\(`))].find(
    ({ 1: name, index }) => functions.includes(name) && enclosed(code, index).items.some(isPart),
  );
  return call && source.slice(0, call.index).split("\n").length;
}
