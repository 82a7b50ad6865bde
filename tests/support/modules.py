"""Use an exported module in a tab, as an application would."""

import contextlib

from browsers import served

_HELPERS = """async (name) => {
  window.exported = await import(`./${name}`);
  window.ownDevice = async (needs = exported.requirements) => {
    const device = await (await navigator.gpu.requestAdapter()).requestDevice(needs);
    device.onuncapturederror = ({ error }) => reportError(new Error(error.message));
    return device;
  };
  window.filled = (device, values, usage) => {
    const buffer = device.createBuffer({ size: values.byteLength, usage, mappedAtCreation: true });
    new values.constructor(buffer.getMappedRange()).set(values);
    buffer.unmap();
    return buffer;
  };
  window.floatsIn = async (device, source) => {
    const [size, usage] = [source.size, GPUBufferUsage.MAP_READ | GPUBufferUsage.COPY_DST];
    const buffer = device.createBuffer({ size, usage });
    const encoder = device.createCommandEncoder();
    encoder.copyBufferToBuffer(source, 0, buffer, 0, size);
    device.queue.submit([encoder.finish()]);
    await buffer.mapAsync(GPUMapMode.READ);
    return [...new Float32Array(buffer.getMappedRange())];
  };
  window.lists = (all) => Object.fromEntries(Object.entries(all).map(([key, a]) => [key, [...a]]));
  window.refusal = (attempt) => (async () => attempt())().then(() => "accepted", String);
}"""


class Application:
    """Its scripts see the module as `exported`, and the helpers above."""

    def __init__(self, tab):
        self._tab = tab

    def __call__(self, body, **values):
        """Runs the body of an async function, which sees the `values` by name."""
        return self._tab.evaluate(f"async ({{ {', '.join(values)} }}) => {{ {body} }}", values)

    def load(self):
        self("window.program = await exported.load();")
        return self

    def run(self, **inputs):
        return self("return lists(await program.run(inputs));", inputs=inputs)


@contextlib.contextmanager
def importing(tab, folder):
    """Gives a function from a module's name to an `Application`."""
    with served(folder) as address:
        tab.goto(address)

        def imported(name):
            tab.evaluate(_HELPERS, name)
            return Application(tab)

        yield imported
