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
 * An element's error is its distance from Python's value, over that value's size plus the typical
 * size. Integers and infinities must be equal, and NaN is wrong on either side.
 */
export function compare(actual, expected, tolerance) {
  const typical = typicalSize(expected);
  const check = { passed: true, wrong: 0, nans: 0, error: 0, worst: -1, tolerance };
  for (let index = 0; index < expected.length; index++) {
    const [ours, theirs] = [actual[index], expected[index]];
    if (ours === theirs) continue;
    const ratio = Math.abs(ours - theirs) / (Math.abs(theirs) + typical);
    const error = Number.isNaN(ratio) ? Infinity : ratio;
    if (Number.isNaN(ours) || Number.isNaN(theirs)) check.nans += 1;
    if (error > tolerance) check.wrong += 1;
    if (error > check.error) Object.assign(check, { error, worst: index });
  }
  check.passed = check.wrong === 0;
  return check;
}
