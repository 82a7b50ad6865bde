// Checks the arguments of an exported model's `generate`, as models/language_model.py does.

const GENERATE_OPTIONS = ["maxNewTokens", "temperature", "topK", "topP", "stop", "seed"];

function refuseArgument(name, wanted, value) {
  const numeric = typeof value === "number" || typeof value === "bigint";
  const shown = numeric ? value : typeof value === "string" ? JSON.stringify(value) : typeof value;
  throw new (numeric ? RangeError : TypeError)(`generate: ${name} must be ${wanted}, not ${shown}`);
}

function integerArgument(name, value, least, most = Infinity) {
  const whole = Number.isInteger(value) || typeof value === "bigint";
  if (whole && value >= least && value <= most) return value;
  const range = most === Infinity ? `of at least ${least}` : `from ${least} to ${most}`;
  refuseArgument(name, `an integer ${range}`, value);
}

function checkedIds(name, ids, vocabSize) {
  if (typeof ids === "string" || !ids?.[Symbol.iterator])
    refuseArgument(name, "a list of token ids", ids);
  return Array.from(ids, (id, index) =>
    Number(integerArgument(`${name}[${index}], a token of the vocabulary,`, id, 0, vocabSize - 1)),
  );
}

function checkedSampling({ temperature, topK, topP, seed }, vocabSize) {
  temperature ??= 0;
  topP ??= 1;
  seed ??= crypto.getRandomValues(new BigUint64Array(1))[0];
  if (!(Number.isFinite(temperature) && temperature >= 0)) {
    refuseArgument("temperature", "a finite number of at least 0", temperature);
  }
  if (!(Number.isFinite(topP) && topP > 0 && topP <= 1)) {
    refuseArgument("topP", "a number above 0 and at most 1", topP);
  }
  topK = Math.min(Number(integerArgument("topK", topK ?? vocabSize, 1)), vocabSize);
  return {
    temperature,
    topK,
    topP,
    seed: BigInt(integerArgument("seed", seed, 0, 2n ** 64n - 1n)),
  };
}

/** An option that is null or undefined takes its default. */
export function checkedRequest({ vocabSize, maxPositions }, ids, options) {
  if (typeof options !== "object") refuseArgument("the options", "an object", options);
  const unknown = Object.keys(options).find((name) => !GENERATE_OPTIONS.includes(name));
  if (unknown !== undefined) {
    throw new TypeError(
      `generate: there is no option "${unknown}"; use ${GENERATE_OPTIONS.join(", ")}`,
    );
  }
  const prompt = checkedIds("ids", ids, vocabSize);
  if (!prompt.length) throw new RangeError("generate: ids is empty; a prompt needs a token");
  const limit = `the ${maxPositions} positions that max_positions gave this export`;
  if (prompt.length > maxPositions) {
    throw new RangeError(`generate: ${prompt.length} tokens exceed ${limit}`);
  }
  // The last new token is never an input, so it takes no position.
  const room = maxPositions - prompt.length + 1;
  const count = Number(integerArgument("maxNewTokens", options.maxNewTokens ?? room, 0));
  if (count > room) {
    throw new RangeError(
      `generate: ${prompt.length} tokens and a maxNewTokens of ${count} exceed ${limit}`,
    );
  }
  const stop = new Set(checkedIds("stop", options.stop ?? [], vocabSize));
  return { prompt, count, stop, sampling: checkedSampling(options, vocabSize) };
}
