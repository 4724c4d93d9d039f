// build-llama.sh includes this in place of the call that rounds four tokens' activations to 8 bits.
//
// Every matrix product of Q4_K_M starts with that, and llama.cpp has only scalar code for it on Arm.
#ifdef __ARM_FEATURE_SVE
if (n_per_row % QK_K == 0) {
    for (int64_t block = 0; block < n_per_row / QK_K; block++) {
        block_q8_Kx4 & y = ((block_q8_Kx4 *) vy)[block];
        for (int row = 0; row < 4; row++) {
            const float * from = x + row * n_per_row + block * QK_K;
            float32x4_t highs = vdupq_n_f32(0), lows = highs;
            for (int at = 0; at < QK_K; at += 16) {
                const float32x4x4_t v = vld1q_f32_x4(from + at);
                highs = vmaxq_f32(highs, vmaxq_f32(vmaxq_f32(v.val[0], v.val[1]), vmaxq_f32(v.val[2], v.val[3])));
                lows  = vminq_f32(lows,  vminq_f32(vminq_f32(v.val[0], v.val[1]), vminq_f32(v.val[2], v.val[3])));
            }
            const float high = vmaxvq_f32(highs), low = vminvq_f32(lows);
            const float largest = high >= -low ? high : low;
            const float scale   = largest ? -127.f / largest : 0;
            y.d[row] = largest ? 1 / scale : 0;

            // As in nearest_int(), adding this leaves the rounded number in the lowest bits.
            const float32x4_t rounder = vdupq_n_f32(12582912.f);
            const auto eight = [&](int at) {
                const auto four = [&](int by) { return vreinterpretq_s16_f32(vfmaq_n_f32(rounder, vld1q_f32(from + at + by), scale)); };
                const int16x8_t rounded = vuzp1q_s16(four(0), four(4));
                vst1_s8(y.qs + 4 * at + 8 * row, vmovn_s16(rounded));  // the rows take turns, eight at a time
                return rounded;
            };
            for (int group = 0; group < QK_K / 16; group++) {
                y.bsums[group / 4 * 16 + row * 4 + group % 4] = vaddvq_s16(vaddq_s16(eight(16 * group), eight(16 * group + 8)));
            }
        }
    }
} else
#endif
