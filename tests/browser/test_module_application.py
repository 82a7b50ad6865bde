"""A module inside an application: its device, buffers, encoder, images and canvas."""

import numpy as np
import pytest
from modules import importing

import webgpu_ops as wo

COPY = """
@group(0) @binding(0) var picture: texture_2d<f32>;
@group(0) @binding(1) var out: texture_storage_2d<rgba8unorm, write>;
@compute @workgroup_size(1)
fn main(@builtin(global_invocation_id) id: vec3u) {
    textureStore(out, id.xy, textureLoad(picture, id.xy, 0).bgra);
}"""
PIXELS_OF = """
    const pixelsOf = (canvas) => {
      const pen = new OffscreenCanvas(canvas.width, canvas.height).getContext("2d");
      pen.drawImage(canvas, 0, 0);
      return [...pen.getImageData(0, 0, canvas.width, canvas.height).data];
    };
"""
PICTURE = np.random.default_rng(0).integers(0, 256, (4, 6, 4), "uint8") | np.uint8([0, 0, 0, 255])


@pytest.fixture
def imported(tab, tmp_path):
    with importing(tab, tmp_path) as function:
        yield function


@pytest.fixture
def adding(ctx, imported, tmp_path):
    """Each run adds `gain * table[ids] * x` to a total."""
    x, gain, total = ctx.zeros(3), ctx.tensor(1.0), ctx.zeros(3)
    table, ids = ctx.tensor([[1.0, 1, 1], [2, 2, 2]]), ctx.tensor(0)
    with ctx.record() as recording:
        added = gain * wo.ops.embedding(table, ids) * x
        total += added
    inputs = {"x": x, "gain": gain, "ids": ids}
    recording.export(tmp_path / "a.js", inputs=inputs, outputs={"total": total, "added": added})
    app = imported("a.js")
    app("window.device = await ownDevice(); window.program = await exported.load({ device });")
    return app


def test_buffers_go_in_and_out_and_outlive_the_program(adding):
    found = adding("""
        const { COPY_SRC, STORAGE, UNIFORM } = GPUBufferUsage;
        const theirs = filled(device, Float32Array.of(1, 2, 3, 99), COPY_SRC);
        const found = { same: program.device === device };
        found.unread = await program.run({ x: theirs }, {}, { read: [] });
        const storage = filled(device, Float32Array.of(10, 20, 30), STORAGE);
        found.one = lists(await program.run({ x: storage }, {}, { read: ["added"] }));
        await program.run({ x: program.buffers.total, gain: program.buffers.gain });
        found.total = (await floatsIn(device, program.buffers.total)).slice(0, 3);
        const mapped = device.createBuffer({ size: 12, usage: COPY_SRC, mappedAtCreation: true });
        found.refusals = await Promise.all([
          () => program.run({ gain: 5, x: filled(device, Float32Array.of(1), COPY_SRC) }),
          () => program.run({ x: filled(device, new Float32Array(3), UNIFORM) }),
          () => program.run({ x: mapped }),
          () => program.run({ x: new ImageData(3, 1) }),
          () => program.run({}, {}, { read: ["sum"] }),
          () => program.run(new Float32Array(3)),
          () => program.run(theirs),
          () => program.encode(device),
          () => exported.load(device),
        ].map(refusal));
        found.after = lists(await program.run());
        program.destroy();
        found.destroyed = await refusal(() => program.run());
        found.theirs = await floatsIn(device, theirs);
        return found;
    """)
    assert found == {
        "same": True,
        "unread": {},
        "one": {"added": [10, 20, 30]},
        "total": [22, 44, 66],
        "refusals": [
            'RangeError: input "x" is a GPUBuffer of 4 bytes, but [3] takes 12',
            'TypeError: input "x" is a GPUBuffer with neither COPY_SRC nor STORAGE in its usage',
            'TypeError: input "x" is a GPUBuffer that is still mapped',
            'TypeError: input "x" is a tensor, and only a texture takes an image',
            'TypeError: there is no output "sum"; the outputs are "total", "added"',
            "TypeError: inputs must be a plain object, with each input under its name",
            "TypeError: inputs must be a plain object, with each input under its name",
            "TypeError: encoder must be a GPUCommandEncoder, not [object GPUDevice]",
            "TypeError: load takes an object of options: write load({ device })",
        ],
        "after": {"total": [33, 66, 99], "added": [11, 22, 33]},
        "destroyed": "Error: the program was destroyed",
        "theirs": [1, 2, 3, 99],
    }


def test_encoded_work_waits_for_its_submit_and_keeps_its_order(adding):
    found = adding("""
        const encoder = device.createCommandEncoder();
        const theirs = filled(device, Float32Array.of(1, 2, 3), GPUBufferUsage.COPY_SRC);
        encoder.copyBufferToBuffer(theirs, 0, program.buffers.x, 0, 12);
        program.encode(encoder, { gain: 10 });
        program.encode(encoder, { gain: 100, ids: 1 });
        const before = lists(await program.run({ x: [1, 1, 1] }));
        device.queue.submit([encoder.finish()]);
        const after = lists(await program.read(["total"]));

        const faulty = device.createCommandEncoder();
        program.encode(faulty, { ids: 2 });
        program.encode(faulty, { ids: 0 });
        device.queue.submit([faulty.finish()]);
        return [before.total, after, await refusal(program.read), await refusal(program.read)];
    """)
    fault = "RangeError: embedding: index 2 is out of range for size 2"
    assert found == [[1, 1, 1], {"total": [211, 421, 631]}, fault, "accepted"]


def test_inputs_take_each_others_memory_and_a_failed_copy_is_named(ctx, imported, tmp_path):
    old, new = ctx.tensor([1.0]), ctx.tensor([2.0])
    with ctx.record() as recording:
        rise = new - old
    recording.export(tmp_path / "a.js", inputs={"old": old, "new": new}, outputs={"rise": rise})
    rise, swapped, *failed, after = imported("a.js").load()("""
        const { buffers, device, run } = program;
        const made = (on) => filled(on, Float32Array.of(1), GPUBufferUsage.COPY_SRC);
        const [gone, foreign] = [made(device), made(await ownDevice())];
        gone.destroy();
        return [
          (await run({ new: 7, old: buffers.new })).rise[0],
          await refusal(() => run({ new: buffers.old, old: buffers.new })),
          await refusal(() => run({ old: gone })),
          await refusal(() => run({ old: foreign })),
          (await Promise.all([{ old: [0] }, { old: [3] }].map(run))).map((each) => each.rise[0]),
        ];
    """)
    assert (rise, after) == (5, [7, 4])
    assert swapped.startswith("""TypeError: inputs "new" and "old" are given each other's memory""")
    assert [each.split(": ")[1] for each in failed] == ['input "old" cannot be copied'] * 2


def test_an_application_that_only_draws_learns_of_a_skipped_dispatch(ctx, imported, tmp_path):
    picture, out = ctx.texture(PICTURE), ctx.empty_texture((4, 6), "rgba8unorm")
    grid = ctx.tensor([6, 4, 1], "uint32")
    with ctx.record() as recording:
        ctx.shader(COPY).kernel()(picture=picture, out=out, workgroups=grid)
    recording.export(tmp_path / "a.js", inputs={"grid": grid}, outputs={"out": out})
    skipped, after = imported("a.js").load()("""
        const frame = (grid) => {
          const encoder = program.device.createCommandEncoder();
          program.encode(encoder, { grid });
          program.device.queue.submit([encoder.finish()]);
          return refusal(() => program.draw("out", new OffscreenCanvas(1, 1)));
        };
        return [await frame([65536, 1, 1]), await frame([6, 4, 1])];
    """)
    assert ("count of 65536 workgroups is past" in skipped, after) == (True, "accepted")


@pytest.mark.parametrize("format", ["r8unorm", "bgra8unorm", "rg16float"])
def test_images_go_into_other_formats(ctx, imported, tmp_path, format):
    picture, out = ctx.empty_texture((4, 6), format), ctx.empty_texture((4, 6), "rgba8unorm")
    with ctx.record() as recording:
        ctx.shader(COPY).kernel()(picture=picture, out=out, threads=(6, 4))
    recording.export(tmp_path / "a.js", inputs={"picture": picture}, outputs={"out": out})
    found = imported("a.js").load()(
        """
        const data = new ImageData(Uint8ClampedArray.from(pixels), 6, 4);
        const filtered = async (picture) => [...(await program.run({ picture })).out];
        return [await filtered(await createImageBitmap(data)), await filtered(data)];
        """,
        pixels=PICTURE.ravel().tolist(),
    )
    expected = PICTURE * np.uint8([name in format[:4] for name in "rgb"] + [1])
    assert found == [expected[..., [2, 1, 0, 3]].ravel().tolist()] * 2


def test_a_device_is_told_what_it_lacks_and_survives_a_failed_load(ctx, imported, tmp_path):
    if "float32-filterable" not in ctx.features:
        pytest.skip("needs an adapter that exceeds WebGPU's defaults")
    source = """
        @group(0) @binding(0) var t: texture_2d<f32>;
        @group(0) @binding(1) var s: sampler;
        @group(0) @binding(2) var<storage, read_write> y: f32;
        var<workgroup> room: array<f32, 5000>;
        @compute @workgroup_size(1)
        fn main() { y = room[0] + textureSampleLevel(t, s, vec2f(0.5), 0).r; }"""
    texture, y = ctx.texture([[1.0, 2.0]]), ctx.zeros(())
    with ctx.record() as recording:
        ctx.shader(source).kernel()(t=texture, s=ctx.sampler(), y=y, workgroups=1)
    recording.export(tmp_path / "a.js", inputs={}, outputs={"y": y})
    lacking, wrong, failed, result = imported("a.js")("""
        const [plain, device] = [await ownDevice({}), await ownDevice()];
        return [
          await refusal(() => exported.load({ device: plain })),
          await refusal(() => exported.load({ device: navigator.gpu })),
          await refusal(() => exported.load({ device, weights: "gone.bin" })),
          lists(await (await exported.load({ device })).run()),
        ];
    """)
    assert "lacks the feature float32-filterable, and a maxComputeWorkgroupStorageSize" in lacking
    assert wrong == "TypeError: device must be a GPUDevice, not [object GPU]"
    assert (failed.endswith("404"), result) == (True, {"y": [1.5]})


def test_every_kind_of_image_goes_in(ctx, imported, tmp_path):
    picture, out = (ctx.empty_texture((4, 6), "rgba8unorm") for _ in range(2))
    with ctx.record() as recording:
        ctx.shader(COPY).kernel()(picture=picture, out=out, threads=(6, 4))
    recording.export(tmp_path / "a.js", inputs={"picture": picture}, outputs={"out": out})
    faint = PICTURE // np.uint8([1, 1, 1, 9])
    found, refusals = imported("a.js").load()(
        """
        const data = new ImageData(Uint8ClampedArray.from(pixels), 6, 4);
        const canvas = Object.assign(document.createElement("canvas"), { width: 6, height: 4 });
        const offscreen = new OffscreenCanvas(6, 4);
        for (const each of [canvas, offscreen]) each.getContext("2d").putImageData(data, 0, 0);
        const img = Object.assign(new Image(60, 40), { src: canvas.toDataURL() });
        const video = document.createElement("video");
        Object.assign(video, { muted: true, srcObject: canvas.captureStream() });
        const painting = setInterval(() => canvas.getContext("2d").putImageData(data, 0, 0), 20);
        await Promise.all([img.decode(), video.play()]);
        await new Promise((shown) => video.requestVideoFrameCallback(shown));
        clearInterval(painting);
        const images = { data, canvas, offscreen, img, video };
        images.bitmap = await createImageBitmap(data);
        images.faint = new ImageData(Uint8ClampedArray.from(faint), 6, 4);
        const found = {};
        for (const [kind, picture] of Object.entries(images)) {
          await program.reset();
          found[kind] = [...(await program.run({ picture })).out];
        }
        const encoder = program.device.createCommandEncoder();
        program.encode(encoder, { picture: data });
        program.encode(encoder, { picture: program.textures.out });
        program.device.queue.submit([encoder.finish()]);
        found.twice = [...(await program.read()).out];
        const refused = (picture) => refusal(() => program.run({ picture }));
        return [found, await Promise.all([new ImageData(4, 6), new Image()].map(refused))];
        """,
        pixels=PICTURE.ravel().tolist(),
        faint=faint.ravel().tolist(),
    )
    assert found.pop("twice") == PICTURE.ravel().tolist()
    assert found.pop("faint") == faint[..., [2, 1, 0, 3]].ravel().tolist()
    assert found == dict.fromkeys(found, PICTURE[..., [2, 1, 0, 3]].ravel().tolist())
    assert refusals == [
        'RangeError: input "picture" must be 6 wide and 4 high, not 4 and 6',
        'TypeError: input "picture" is an image that is empty or not loaded',
    ]


def test_textures_and_tensors_are_drawn(ctx, imported, tmp_path):
    picture, out = ctx.texture(PICTURE, "rgba8unorm-srgb"), ctx.empty_texture((4, 6), "rgba8unorm")
    colours, levels = ctx.tensor(PICTURE[None, ..., :3]), ctx.tensor(PICTURE[..., 0])
    with ctx.record() as recording:
        ctx.shader(COPY).kernel()(picture=picture, out=out, threads=(6, 4))
        grey = levels / 255
        outputs = {"out": out, "grey": grey, "half": wo.ops.cast(colours / 255, "float16")}
        outputs |= {"mask": levels > 99, "row": wo.ops.sum(grey, 0)}
    inputs = {"picture": picture, "colours": colours}
    recording.export(tmp_path / "a.js", inputs=inputs, outputs=outputs)

    def opaque(values):
        return np.dstack([values] * 3 + [np.full((4, 6), 255)])

    expected = dict.fromkeys(("picture", "colours", "half"), PICTURE)
    expected |= {"grey": opaque(PICTURE[..., 0]), "mask": opaque(255 * (PICTURE[..., 0] > 99))}
    found, refusals = imported("a.js").load()(
        PIXELS_OF
        + """
        const { out } = await program.run();
        const found = { read: [...out] };
        for (const name of names) {
          const [plain, flat] = [document.createElement("canvas"), new OffscreenCanvas(1, 1)];
          flat.getContext("2d");
          await program.draw(name, flat);
          await program.draw(name, plain);
          found[name] = [pixelsOf(plain), pixelsOf(flat)];
        }
        const canvas = new OffscreenCanvas(1, 1);
        const wrong = [["row", canvas], ["sum", canvas], ["grey", null]];
        const refusals = wrong.map((each) => refusal(() => program.draw(...each)));
        return [found, await Promise.all(refusals)];
        """,
        names=[*expected, "out"],
    )
    expected["out"] = np.array(found.pop("read"))
    assert found == {name: [values.ravel().tolist()] * 2 for name, values in expected.items()}
    assert refusals[0].startswith('TypeError: "row" is float32 of shape [6], but a picture is')
    assert refusals[1].startswith('TypeError: there is no tensor "sum"')
    assert refusals[2].startswith("TypeError: canvas must be a canvas")


def test_weights_stream_with_progress(ctx, imported, tmp_path):
    values = np.arange(5 << 20, dtype="int32")
    values[1000:300_000] = 0
    table, ids = ctx.tensor(values[:, None]), ctx.tensor([999, 1000, 300_000, values.size - 1])
    with ctx.record() as recording:
        rows = wo.ops.embedding(table, ids)
    recording.export(tmp_path / "a.js", inputs={}, outputs={"rows": rows})
    reports, found = imported("a.js")("""
        const reports = [];
        const program = await exported.load({ onProgress: (report) => reports.push(report) });
        return [reports, lists(await program.run())];
    """)
    assert found == {"rows": rows.numpy().ravel().tolist()}
    size, loaded = (tmp_path / "a.weights.bin").stat().st_size, [x["loaded"] for x in reports]
    assert size < values.nbytes - (1 << 20)
    assert ({x["total"] for x in reports}, loaded[-1]) == ({size}, size)
    assert (len(loaded) > 3, loaded) == (True, sorted(loaded))
