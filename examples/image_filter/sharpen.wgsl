// An unsharp mask: it adds back what a 3 x 3 blur takes away. Needs colour.wgsl before it.

struct Settings {
    amount: f32,
    threshold: f32,  // Detail of less luminance than this is taken for noise.
}

@group(0) @binding(0) var picture: texture_2d<f32>;
@group(0) @binding(1) var sharpened: texture_storage_2d<rgba8unorm, write>;
@group(0) @binding(2) var<uniform> settings: Settings;

fn light_at(at: vec2i) -> vec3f {
    let last = vec2i(textureDimensions(picture)) - 1;
    return to_linear(textureLoad(picture, clamp(at, vec2i(0), last), 0).rgb);
}

fn blurred(at: vec2i) -> vec3f {
    var total = vec3f(0);
    for (var y = -1; y <= 1; y++) {
        for (var x = -1; x <= 1; x++) {
            total += f32((2 - abs(x)) * (2 - abs(y))) * light_at(at + vec2i(x, y));
        }
    }
    return total / 16;
}

@compute @workgroup_size(8, 8)
fn sharpen(@builtin(global_invocation_id) id: vec3u) {
    if any(id.xy >= textureDimensions(sharpened)) {
        return;
    }
    let at = vec2i(id.xy);
    var light = light_at(at);
    let detail = light - blurred(at);
    if abs(luminance(detail)) >= settings.threshold {
        light = into_gamut(light + settings.amount * detail);
    }
    // sanitize: assert all(light >= vec3f(0)), light
    textureStore(sharpened, at, vec4f(to_srgb(light), textureLoad(picture, at, 0).a));
}
