// Kuwahara's filter: a pixel takes the mean colour of the calmest of the four squares that meet
// at it. Detail melts into flat strokes, and edges stay sharp.

@group(0) @binding(0) var picture: texture_2d<f32>;
@group(0) @binding(1) var painting: texture_storage_2d<rgba8unorm, write>;
@group(0) @binding(2) var<uniform> brush: i32;
@group(0) @binding(3) var<uniform> saturation: f32;

// How strongly the calmest square wins. A blend has no ties for rounding to decide.
override HARDNESS: f32 = 4.0;

const LUMA = vec3f(0.299, 0.587, 0.114);

// The mean colour of a square, and its variance.
fn square(corner: vec2i, towards: vec2i) -> vec4f {
    let last = vec2i(textureDimensions(picture)) - 1;
    var sum = vec3f(0);
    var squares = 0.0;
    for (var y = 0; y <= brush; y++) {
        for (var x = 0; x <= brush; x++) {
            let at = clamp(corner + towards * vec2i(x, y), vec2i(0), last);
            let colour = textureLoad(picture, at, 0).rgb;
            sum += colour;
            squares += dot(colour, colour);
        }
    }
    let count = f32((brush + 1) * (brush + 1));
    let mean = sum / count;
    return vec4f(mean, max(squares / count - dot(mean, mean), 0));
}

@compute @workgroup_size(8, 8)
fn paint(@builtin(global_invocation_id) id: vec3u) {
    if any(id.xy >= textureDimensions(painting)) {
        return;
    }
    var total = vec4f(0);
    for (var side = 0; side < 4; side++) {
        let found = square(vec2i(id.xy), 2 * vec2i(side % 2, side / 2) - 1);
        total += pow(1 + 1000 * found.a, -HARDNESS) * vec4f(found.rgb, 1);
    }
    let colour = total.rgb / total.a;
    let vivid = mix(vec3f(dot(colour, LUMA)), colour, saturation);
    textureStore(painting, id.xy, vec4f(vivid, textureLoad(picture, id.xy, 0).a));
}
