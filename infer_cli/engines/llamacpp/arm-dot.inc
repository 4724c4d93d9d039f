// build-llama.sh includes the two parts of this in llama.cpp's dot products of 16-bit numbers.
//
// On Arm, the one for F16 copies its input before it multiplies, and the one for BF16 is scalar. The
// first serves attention in writing, and F16 weights. Each part leaves the last few numbers to the
// code that follows it.
#ifdef __ARM_FEATURE_SVE
{
    float32x4_t sums[8] = {};
    for (; i + 32 <= n; i += 32) {
        for (int at = 0; at < 4; at++) {
            float32x4_t & one = sums[2 * at], & other = sums[2 * at + 1];
#if PART == 1  // F16 with F32
            const float16x8_t halves = vld1q_f16((const __fp16 *) x + i + 8 * at);
            one   = vfmaq_f32(one,   vcvt_f32_f16(vget_low_f16(halves)), vld1q_f32(y + i + 8 * at));
            other = vfmaq_f32(other, vcvt_high_f32_f16(halves),          vld1q_f32(y + i + 8 * at + 4));
#else          // BF16, which is the upper half of an F32
            const uint16x8_t zeros = vdupq_n_u16(0);
            const uint16x8x2_t xs  = vzipq_u16(zeros, vld1q_u16((const uint16_t *) x + i + 8 * at));
            const uint16x8x2_t ys  = vzipq_u16(zeros, vld1q_u16((const uint16_t *) y + i + 8 * at));
            one   = vfmaq_f32(one,   vreinterpretq_f32_u16(xs.val[0]), vreinterpretq_f32_u16(ys.val[0]));
            other = vfmaq_f32(other, vreinterpretq_f32_u16(xs.val[1]), vreinterpretq_f32_u16(ys.val[1]));
#endif
        }
    }
    sumf += vaddvq_f32(((sums[0] + sums[1]) + (sums[2] + sums[3])) + ((sums[4] + sums[5]) + (sums[6] + sums[7])));
}
#endif
