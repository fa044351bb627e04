// Host twins of the prelude's inline-PTX wrappers, matched by name.
#pragma once

extern "C" {
float ptx_f16_to_f32(unsigned short h);
unsigned short ptx_f32_to_f16(float f);
unsigned short ptx_f64_to_f16(double d);
}
