// Colour arithmetic. Light adds up in linear values, but pictures are stored as sRGB.

fn to_linear(srgb: vec3f) -> vec3f {
    let curved = pow((abs(srgb) + 0.055) / 1.055, vec3f(2.4));
    return select(curved, srgb / 12.92, srgb <= vec3f(0.04045));
}

fn to_srgb(light: vec3f) -> vec3f {
    let curved = 1.055 * pow(abs(light), vec3f(1 / 2.4)) - 0.055;
    return select(curved, 12.92 * light, light <= vec3f(0.0031308));
}

fn luminance(light: vec3f) -> f32 {
    return dot(light, vec3f(0.2126, 0.7152, 0.0722));
}

// Too bright a colour is dimmed as a whole, which keeps its hue.
fn into_gamut(light: vec3f) -> vec3f {
    let colour = max(light, vec3f(0));
    let brightest = max(colour.r, max(colour.g, colour.b));
    if brightest > 1 {
        return colour / brightest;
    }
    return colour;
}
