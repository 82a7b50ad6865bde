// Finds a device with the features and limits that an export needs.

const GROWING_LIMITS = [
  "maxBufferSize",
  "maxStorageBufferBindingSize",
  "maxTextureArrayLayers",
  "maxTextureDimension1D",
  "maxTextureDimension2D",
  "maxTextureDimension3D",
];

/** What an adapter or a device lacks, in words. It is empty if that is nothing. */
function lacksOf(holder, { features, limits }) {
  return [
    ...features.filter((name) => !holder.features.has(name)).map((name) => `the feature ${name}`),
    ...Object.entries(limits)
      .filter(([name, needed]) => holder.limits[name] < needed)
      .map(([name, needed]) => `a ${name} of ${needed} (it has ${holder.limits[name]})`),
  ].join(", and ");
}

/** Opens the best adapter, or says what it lacks. Asks for `wanted` features where it has them. */
export async function openDevice(needs, wanted = []) {
  if (!globalThis.navigator?.gpu) {
    throw new Error(
      globalThis.isSecureContext === false
        ? "WebGPU is only available over HTTPS, on localhost, or from a file."
        : "This browser lacks WebGPU. Try a current Chrome, Edge, Firefox or Safari.",
    );
  }
  const adapter = await navigator.gpu.requestAdapter({ powerPreference: "high-performance" });
  if (!adapter) {
    throw new Error("This browser offers no WebGPU adapter. Check that it may use the GPU.");
  }
  const lacks = lacksOf(adapter, needs);
  if (lacks) throw new Error(`This browser's adapter lacks ${lacks}.`);
  // Sizes that come at run time may need all that the adapter has.
  const growing = Object.keys(needs.sizes ?? {}).length ? GROWING_LIMITS : [];
  const largest = growing.map((name) => [name, adapter.limits[name]]);
  const device = await adapter.requestDevice({
    requiredFeatures: [...needs.features, ...wanted.filter((name) => adapter.features.has(name))],
    requiredLimits: { ...needs.limits, ...Object.fromEntries(largest) },
  });
  return { adapter, device };
}

/** For the application's own device. */
export function checkDevice(device, needs) {
  if (!globalThis.GPUDevice || !(device instanceof GPUDevice)) {
    throw new TypeError(`device must be a GPUDevice, not ${device}`);
  }
  const lacks = lacksOf(device, needs);
  if (lacks) {
    throw new Error(`The device lacks ${lacks}. Pass the module's requirements to requestDevice.`);
  }
}
