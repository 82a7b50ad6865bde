// The browser's end of a browser backend: takes calls from Python and posts the replies.
// A message is a JSON header's length in four bytes, the header, then raw bytes.

import { Executor } from "./executor.js";

const ADAPTER_REQUESTS = [
  { powerPreference: "high-performance" },
  { powerPreference: "low-power" },
  { forceFallbackAdapter: true },
];
const ATTEMPTS = 10;
const RETRY_MILLISECONDS = 300;

let executor;
let progress = 0;
let earlierBatches = Promise.resolve();

function pause() {
  return new Promise((resolve) => setTimeout(resolve, RETRY_MILLISECONDS));
}

async function describeAdapter(request) {
  const adapter = await navigator.gpu?.requestAdapter(request);
  if (!adapter) return null;
  const { vendor, architecture, description, type, isFallbackAdapter } = adapter.info;
  const limits = {};
  for (const name in adapter.limits) limits[name] = adapter.limits[name];
  const name = description || `${vendor} ${architecture}`;
  const features = [...adapter.features];
  const version = navigator.userAgent.split("/").at(-1);
  return { request, version, name, vendor, type, isFallbackAdapter, features, limits };
}

const METHODS = {
  async adapters({ seconds }) {
    const tooLate = new Promise((resolve) => setTimeout(resolve, 1000 * seconds));
    // A new browser may restart its GPU process, and offers nothing while it does.
    for (let attempt = 1; ; attempt++) {
      const found = await Promise.all(
        ADAPTER_REQUESTS.map((request) => Promise.race([describeAdapter(request), tooLate])),
      );
      if (found.some(Boolean) || attempt === ATTEMPTS) return { value: found.filter(Boolean) };
      await pause();
    }
  },
  async open({ request, features, limits, dispatchesPerSubmit }) {
    const adapter = await navigator.gpu.requestAdapter(request);
    const device = await adapter.requestDevice({
      requiredFeatures: features,
      requiredLimits: limits,
    });
    executor = new Executor(device, { dispatchesPerSubmit, onProgress: () => progress++ });
  },
  async createBuffer({ buffer, spec, staging }) {
    await executor.createBuffer(buffer, spec, staging);
  },
  async validate({ source }) {
    await executor.compile(source);
  },
  async createPipeline({ pipeline, shader, dropped }) {
    for (const id of dropped) executor.pipelines.delete(id);
    await executor.createPipeline(pipeline, shader);
  },
  async run(batch, data) {
    return { parts: await executor.run(batch, data) };
  },
};

function describeError(error) {
  return { error: { name: error.name, message: error.message, faults: error.faults } };
}

/** Python hands a call out again until we have it, and ignores a reply that it has had. */
async function exchange(resource, options) {
  for (let attempt = 1; ; attempt++) {
    try {
      return await (await fetch(resource, options)).arrayBuffer();
    } catch (error) {
      if (attempt === ATTEMPTS) throw error;
      await pause();
    }
  }
}

async function reply(id, { value, error, parts = [] } = {}) {
  const sizes = parts.map((part) => part.length);
  const header = new TextEncoder().encode(JSON.stringify({ id, value, error, sizes }));
  const body = new Blob([Uint32Array.of(header.length), header, ...parts]);
  await exchange("reply", { method: "POST", body });
}

function answer(message) {
  const end = 4 + new DataView(message).getUint32(0, true);
  const call = JSON.parse(new TextDecoder().decode(new Uint8Array(message, 4, end - 4)));
  const outcome = METHODS[call.method](call, new Uint8Array(message, end)).catch(describeError);
  // Batches are answered in order. Other calls overtake them, and so never wait for the device.
  const turn = call.method === "run" ? earlierBatches : Promise.resolve();
  const replied = turn
    .then(async () => reply(call.id, await outcome))
    .catch((error) => reply(call.id, describeError(error)));
  if (call.method === "run") earlierBatches = replied;
}

// Python answers within a second even with nothing to say, so these requests show that we live.
async function serve() {
  for (let received = 0; ; ) {
    const message = await exchange(`next?${received},${progress}`, { cache: "no-store" });
    if (!message.byteLength) continue;
    received += 1;
    answer(message);
  }
}

serve();
