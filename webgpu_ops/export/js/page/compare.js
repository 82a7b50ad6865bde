// Compares an output with Python's.

/** The root mean square of the finite values. */
function typicalSize(values) {
  let [sum, count] = [0, 0];
  for (const value of values) {
    if (!Number.isFinite(value)) continue;
    sum += value * value;
    count += 1;
  }
  return count ? Math.sqrt(sum / count) : 0;
}

/**
 * Calls `visit(index, error, wrong)` for each value of a column that differs. Its error is its
 * distance from Python's value, over that value's size plus the typical size. Integers and
 * infinities must be equal, or within the output's `slack`, and NaN is wrong on either side.
 */
export function visitErrors(actual, expected, { tolerances, slack }, visit) {
  const [typical, tolerance] = [typicalSize(expected.values), tolerances[expected.dtype] ?? 0];
  for (let index = 0; index < expected.values.length; index++) {
    const [ours, theirs] = [actual.values[index], expected.values[index]];
    if (ours === theirs) continue;
    const ratio = Math.abs(ours - theirs) / (Math.abs(theirs) + typical);
    const error = Number.isNaN(ratio) ? Infinity : ratio;
    visit(index, error, error > tolerance && !(Math.abs(ours - theirs) <= slack));
  }
}

function compareColumn(actual, expected, output) {
  const tolerance = output.tolerances[expected.dtype] ?? 0;
  const check = { wrong: 0, nans: 0, error: 0, worst: -1, tolerance };
  visitErrors(actual, expected, output, (index, error, wrong) => {
    if (Number.isNaN(actual.values[index]) || Number.isNaN(expected.values[index])) check.nans += 1;
    if (wrong) check.wrong += 1;
    if (error > check.error) Object.assign(check, { error, worst: index });
  });
  return expected.name ? { ...check, field: expected.name } : check;
}

/** Takes lists of columns. For records, `worst` is an index into the `field` that it names. */
export function compare(actual, expected, output) {
  const checks = expected.map((column, index) => compareColumn(actual[index], column, output));
  const total = (key) => checks.reduce((sum, check) => sum + check[key], 0);
  const suspects = total("wrong") ? checks.filter((check) => check.wrong) : checks;
  const worst = suspects.reduce((a, b) => (b.error > a.error ? b : a));
  return { ...worst, passed: !total("wrong"), wrong: total("wrong"), nans: total("nans") };
}
