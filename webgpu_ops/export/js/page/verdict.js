// What the page may claim. It says "Passed" only of a comparison that is still true.

import { counted, listed } from "./words.js";

export const VERDICTS = {
  running: "Running",
  stuck: "Still running",
  passed: "Passed",
  failed: "Failed",
  unable: "Cannot run",
  held: "Not run",
  stale: "Out of date",
  uncompared: "Not compared",
};

function comparison(checks, outputs) {
  const wrong = checks.filter((check) => !check.passed).length;
  const left = outputs - checks.length;
  const [one, kind] = [checks.length === 1, left ? "compared output" : "output"];
  const all = counted(checks.length, kind);
  const subject = one ? `The ${kind}` : wrong ? `${wrong} of ${all}` : `All ${all}`;
  const verbs = wrong ? ["differs from", "differ from"] : ["matches", "match"];
  const rest = left ? ` ${counted(left, "other is", "others are")} left out.` : "";
  return [
    wrong ? "failed" : "passed",
    `${subject} ${verbs[one || wrong === 1 ? 0 : 1]} Python's.${rest}`,
  ];
}

/** A key of VERDICTS, and a sentence or two. */
export function verdictOn({ busy, stuck, edited, trouble, steps, changed, checks, outputs }) {
  if (stuck) {
    const advice =
      "A reload keeps your edits and does not run them, but the browser may need a restart.";
    return ["stuck", `This is taking long, and a loop may be endless. ${advice}`];
  }
  if (busy) return ["running", "Compiling and running the shaders…"];
  if (trouble && trouble.state !== "failed") return [trouble.state, trouble.message];
  if (edited.length) return ["stale", `The edit of ${listed(edited)} has not run yet.`];
  if (trouble) return [trouble.state, trouble.message];
  if (steps > 1) return ["stale", "Python ran one step, so later ones are not compared."];
  if (changed.length) return ["uncompared", `Python ran with other values of ${listed(changed)}.`];
  if (!checks.length)
    return ["uncompared", "The export leaves every output out of the comparison."];
  return comparison(checks, outputs);
}
