"""An exported page, worked through what both browsers' tabs can do."""

import io

import numpy as np
from PIL import Image

SCALE = """
@group(0) @binding(0) var<storage, read> x: array<f32>;
@group(0) @binding(1) var<storage, read_write> y: array<f32>;
@group(0) @binding(2) var<uniform> a: f32;
@compute @workgroup_size({{ workgroupSize }})
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x < arrayLength(&y) { y[id.x] = a * x[id.x]; }
}"""
_RESULT = """webgpuOpsResult.then(({outputs, ...rest}) => ({
    ...rest, outputs: Object.entries(outputs).map(([name, values]) => [name, [...values]])}))"""
_LABELLED = """(label, kind = '') => [...document.querySelectorAll('[aria-label]' + kind)]
    .find((each) => each.ariaLabel === label)"""


def scaling(ctx, values=(1.0, 2.0, 3.0), source=SCALE, a=2.0, **options):
    """A recording of y = a * x, and the arguments that export it."""
    x, y = ctx.tensor(values, "float32"), ctx.empty(np.shape(values))
    with ctx.record() as recording:
        ctx.kernel(source, **options)(x, y, a=a, threads=y.size)
    return recording, {"inputs": {"x": x}, "outputs": {"y": y}}


def npy(array, version=None):
    file = io.BytesIO()
    np.lib.format.write_array(file, np.asanyarray(array), version)
    return file.getvalue()


def picture_file(array, format="png", **options):
    file = io.BytesIO()
    Image.fromarray(array).save(file, format, **options)
    return file.getvalue()


class Page:
    def __init__(self, tab, folder):
        self.tab, self.path = tab, folder / "a.html"

    def open(self, recording=None, tensors=None, **options):
        if recording:
            recording.export(self.path, **(tensors or {}), **options)
        self.tab.goto(self.path.as_uri())
        return self.result()

    def result(self):
        found = self.tab.evaluate(_RESULT)
        return found | {"outputs": dict(found["outputs"])}

    def texts(self, selector):
        script = "(s) => [...document.querySelectorAll(s)].map((each) => each.innerText.trim())"
        return self.tab.evaluate(script, selector)

    def status(self):
        return self.texts("[role=status]")[0]

    def source(self):
        return self.tab.evaluate("document.querySelector('textarea').value")

    def type(self, old, new):
        assert old in self.source()
        self._enter("Shader source", "", self.source().replace(old, new))

    def edit(self, old, new):
        self.type(old, new)
        return self.press("Run")

    def press(self, text):
        self.tab.evaluate(
            """(text) => [...document.querySelectorAll('button, label')]
                .find((each) => each.innerText.trim() === text).click()""",
            text,
        )
        return self.result()

    def value(self, label):
        """Of a control. An empty one gives what stands in for its value."""
        script = f"(l) => {{ const box = ({_LABELLED})(l); return box.value || box.placeholder; }}"
        return self.tab.evaluate(script, label)

    def set(self, label, value, kind=""):
        self._enter(label, kind, str(value))
        return self.result()

    def load(self, name, data):
        path = self.path.with_name("file.npy")  # Its contents decide, not its name.
        path.write_bytes(data)
        self.tab.set_input_files(f'[aria-label="Load {name} from a file"]', path)
        return self.result()

    def pixels(self, selector=".outputs canvas"):
        width, data = self.tab.evaluate(
            """(selector) => {
                const canvas = document.querySelector(selector), { width, height } = canvas;
                const { data } = canvas.getContext('2d').getImageData(0, 0, width, height);
                return [width, Array.from(data, (x) => x.toString(16).padStart(2, 0)).join('')];
            }""",
            selector,
        )
        return np.frombuffer(bytes.fromhex(data), "uint8").reshape(-1, width, 4).astype(int)

    def until(self, condition):
        self.tab.evaluate(
            f"""async () => {{
                for (const end = Date.now() + 200000; !({condition}); ) {{
                    if (Date.now() > end) throw new Error('it never happened');
                    await new Promise((done) => setTimeout(done, 10));
                }}
            }}"""
        )

    def _enter(self, label, kind, value):
        self.tab.evaluate(
            f"""([label, kind, value]) => {{
                const box = ({_LABELLED})(label, kind);
                box.value = value;
                for (const name of ['input', 'change']) box.dispatchEvent(new Event(name));
            }}""",
            [label, kind, value],
        )
