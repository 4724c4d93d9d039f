// build-llama.sh includes the four parts of this in llama.cpp's attention for prompts.
//
// That works on tiles of 64 queries and 64 keys, and a build with SVE runs all of it as scalar
// loops. These do the same arithmetic in the same order with NEON, whose vectors are as long as
// SVE's on Graviton4 and 5. They also leave out the unused rows of a tile, which many threads make.
#ifdef __ARM_FEATURE_SVE
#if PART == 1  // before the function

#pragma GCC diagnostic ignored "-Wmisleading-indentation"  // the other parts end in `else`

// C[M x N] += A[M x K] * B[K x N], for the first `rows` of M rounded up to a multiple of 4.
static void neon_gemm(float * C, const float * A, const float * B, int M, int K, int N, int rows) {
    if (M % 4 || K % 4 || N % 16) {
        return simd_gemm(C, A, B, rows, K, N);
    }
    for (int64_t j = 0; j < N; j += 16) {
        for (int64_t i = 0; i < rows; i += 4) {
            float32x4_t sums[4][4];
            for (int r = 0; r < 4; r++) {
                for (int c = 0; c < 4; c++) sums[r][c] = vld1q_f32(C + (i + r) * N + j + 4 * c);
            }
            for (int64_t k = 0; k < K; k++) {
                for (int r = 0; r < 4; r++) {
                    for (int c = 0; c < 4; c++) {
                        sums[r][c] = vfmaq_n_f32(sums[r][c], vld1q_f32(B + k * N + j + 4 * c), A[(i + r) * K + k]);
                    }
                }
            }
            for (int r = 0; r < 4; r++) {
                for (int c = 0; c < 4; c++) vst1q_f32(C + (i + r) * N + j + 4 * c, sums[r][c]);
            }
        }
    }
}

static inline float32x4_t neon_widen(const void * halves, int64_t at) {
    return vcvt_f32_f16(vld1_f16((const __fp16 *) halves + at));
}

#define simd_gemm(...) neon_gemm(__VA_ARGS__, tile_rows)

#elif PART == 2  // in place of the loop that reads a tile's mask

if (mask && kv_tile == KV_TILE_SZ) {
    float32x4_t highest = vdupq_n_f32(-INFINITY);
    for (int tq = 0; tq < tile_rows; tq++) {
        const char * row = (const char *) mask->data + (iq1 + tq) * mask->nb[1] +
                           (iq2 % mask->ne[2]) * mask->nb[2] + (iq3 % mask->ne[3]) * mask->nb[3];
        for (int tk = 0; tk < KV_TILE_SZ; tk += 4) {
            const float32x4_t values = vmulq_n_f32(neon_widen(row, ic + tk), slope);
            vst1q_f32(mask32 + tq * KV_TILE_SZ + tk, values);
            highest = vmaxq_f32(highest, values);
        }
    }
    if (vmaxvq_f32(highest) == -INFINITY) {
        continue;
    }
} else

#elif PART == 3  // in place of the loop that transposes a tile's keys

if (kv_type == GGML_TYPE_F16 && kv_tile % 4 == 0 && DK % 4 == 0) {
    for (int tk = 0; tk < kv_tile; tk += 4) {
        const char * keys[4];
        for (int r = 0; r < 4; r++) keys[r] = (const char *) k->data + kv_row(ic + tk + r) * nbk1 + ik2 * nbk2 + ik3 * nbk3;
        for (int64_t dk = 0; dk < DK; dk += 4) {
            const float32x4x2_t even = vzipq_f32(neon_widen(keys[0], dk), neon_widen(keys[2], dk));
            const float32x4x2_t odd  = vzipq_f32(neon_widen(keys[1], dk), neon_widen(keys[3], dk));
            for (int c = 0; c < 4; c++) {
                vst1q_f32(K_f32 + (dk + c) * KV_TILE_SZ + tk, vzipq_f32(even.val[c / 2], odd.val[c / 2]).val[c % 2]);
            }
        }
    }
} else

#else  // in place of the call that finds a row's highest score

if (tq >= tile_rows) {
    break;
} else if (KV_TILE_SZ % 4 == 0) {
    float32x4_t highest = vdupq_n_f32(-INFINITY);
    for (int tk = 0; tk < KV_TILE_SZ; tk += 4) highest = vmaxnmq_f32(highest, vld1q_f32(kq_row + tk));
    tile_max = vmaxnmvq_f32(highest);
} else

#endif
#endif
