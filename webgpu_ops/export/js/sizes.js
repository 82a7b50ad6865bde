// Works out a description for the sizes that are given at run time.

/** The description and the data at these sizes, and the numbers of the buffers that they shape. */
export function atSizes(description, data, sizes) {
  for (const name of Object.keys(sizes)) throw new TypeError(`there is no size "${name}"`);
  return { description, data, resized: [] };
}
