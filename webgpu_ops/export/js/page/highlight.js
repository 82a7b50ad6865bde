// Colours a line of WGSL.

import { element } from "./dom.js";

const KEYWORDS =
  "alias break case const const_assert continue continuing default else enable fn for if let " +
  "loop override return struct switch var while true false";
const TOKEN_KINDS = {
  comment: /\/\/.*/,
  attribute: /@\w+/,
  keyword: new RegExp(`\\b(?:${KEYWORDS.replaceAll(" ", "|")})\\b`),
  type: /\b(?:[fiu]32|f16|bool|array|atomic|ptr|sampler|texture_\w+|vec[234][fiuh]?|mat[234]x[234][fh]?)\b/,
  number: /\b\d(?:[eEpP][+-]|[\w.])*/,
};
const TOKEN = new RegExp(
  Object.entries(TOKEN_KINDS)
    .map(([kind, pattern]) => `(?<${kind}>${pattern.source})`)
    .join("|"),
  "g",
);

export function highlighted(text) {
  const line = element("div", "line");
  let end = 0;
  for (const match of text.matchAll(TOKEN)) {
    const kind = Object.keys(TOKEN_KINDS).find((name) => match.groups[name]);
    line.append(text.slice(end, match.index), element("span", kind, match[0]));
    end = match.index + match[0].length;
  }
  line.append(text.slice(end));
  return line;
}
