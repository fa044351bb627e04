// Host twins of the prelude's inline-PTX wrappers, matched by name.
#pragma once

extern "C" {
float ptx_f16_to_f32(unsigned short h);
unsigned short ptx_f32_to_f16(float f);
unsigned short ptx_f64_to_f16(double d);
unsigned ptx_pack_f16(float low, float high);
unsigned ptx_pack_bf16(float low, float high);
float ptx_exp2(float x);

void ptx_ldmatrix(unsigned* to, const void* row);
void ptx_ldmatrix_transposed(unsigned* to, const void* row);
void ptx_mma_f16(float* c, const unsigned* a, const unsigned* b);
void ptx_mma_bf16(float* c, const unsigned* a, const unsigned* b);
void ptx_mma_i8(int* c, const unsigned* a, const unsigned* b);
void ptx_mma_f8E4M3FN(float* c, const unsigned* a, const unsigned* b);

void ptx_copy_async(void* to, const void* from, bool live);
void ptx_commit_copies();
void ptx_await_all_but_0(const void* destination);
void ptx_await_all_but_1(const void* destination);
void ptx_await_all_but_2(const void* destination);
}
