/* NEON with the dot product extension. vector/types.h says what each operation does. */
#include <arm_neon.h>

/* The dot product takes two signed operands, so the codes are lowered into range. */
enum { LANES = 4, MOST_VECTORS = 4, DOT_SHIFT = 128 };

/* Up to 20 sums in the 32 registers, which leaves each row one for its input. */
#define FLOAT_ROWS(vectors) ((vectors) == 4 ? 5 : 8)
#define INT_ROWS(vectors) FLOAT_ROWS(vectors)

#include "worker/kernels/vector/types.h"

BF_INLINE floats fused(floats a, floats b, floats c)
{
    return (floats)vfmaq_f32((float32x4_t)c, (float32x4_t)a, (float32x4_t)b);
}

/* Arm's own maximum and minimum treat NaN and the sign of zero otherwise. */
BF_INLINE floats greater(floats a, floats b)
{
    return (floats)vbslq_f32((uint32x4_t)(a > b), (float32x4_t)a, (float32x4_t)b);
}

BF_INLINE floats lesser(floats a, floats b)
{
    return (floats)vbslq_f32((uint32x4_t)(a < b), (float32x4_t)a, (float32x4_t)b);
}

BF_INLINE floats rounded(floats x)
{
    return (floats)vrndnq_f32((float32x4_t)x);
}

BF_INLINE ints to_ints(floats x)
{
    return (ints)vcvtnq_s32_f32((float32x4_t)x);
}

BF_INLINE bytes greater_bytes(bytes a, bytes b)
{
    return (bytes)vmaxq_u8((uint8x16_t)a, (uint8x16_t)b);
}

BF_INLINE bytes lesser_bytes(bytes a, bytes b)
{
    return (bytes)vminq_u8((uint8x16_t)a, (uint8x16_t)b);
}

#include "worker/kernels/vector/unmasked.h"

BF_INLINE ints load_codes(const uint8_t *from, size_t count)
{
    ints quad = WHOLE(count, LANES) ? repeat_quad(from) : load_start(from, count);
    return (ints)vmovl_u16(vget_low_u16(vmovl_u8(vget_low_u8((uint8x16_t)quad))));
}

BF_INLINE bytes load_pieces(const uint8_t *from, const int32_t *offsets, size_t size)
{
    (void)size; /* only eight bytes are less than a vector */
    return load_eights(from, offsets);
}

BF_INLINE ints add_dots(ints sums, ints a, ints b)
{
    return (ints)vdotq_s32((int32x4_t)sums, (int8x16_t)((bytes)a ^ DOT_SHIFT), (int8x16_t)b);
}

BF_INLINE bytes zip_bytes(bytes a, bytes b, size_t half)
{
    return (bytes)(half ? vzip2q_u8((uint8x16_t)a, (uint8x16_t)b)
                        : vzip1q_u8((uint8x16_t)a, (uint8x16_t)b));
}

BF_INLINE bytes zip_pairs(bytes a, bytes b, size_t half)
{
    return (bytes)(half ? vzip2q_u16((uint16x8_t)a, (uint16x8_t)b)
                        : vzip1q_u16((uint16x8_t)a, (uint16x8_t)b));
}

BF_INLINE ints zip_words(ints a, ints b, size_t half)
{
    return (ints)(half ? vzip2q_s32((int32x4_t)a, (int32x4_t)b)
                       : vzip1q_s32((int32x4_t)a, (int32x4_t)b));
}

BF_INLINE bytes narrow(const ints four[4], int32_t zero)
{
    int16x8_t zeros = vdupq_n_s16((int16_t)zero);
    int16x8_t front = vqmovn_high_s32(vqmovn_s32((int32x4_t)four[0]), (int32x4_t)four[1]);
    int16x8_t back = vqmovn_high_s32(vqmovn_s32((int32x4_t)four[2]), (int32x4_t)four[3]);
    return (bytes)vqmovun_high_s16(vqmovun_s16(vqaddq_s16(front, zeros)), vqaddq_s16(back, zeros));
}

BF_INLINE bytes in_order(bytes x)
{
    return x;
}

#include "worker/kernels/vector/all.h"

static size_t run_shortcut(const int_strip *shared)
{
    (void)shared;
    return 0;
}

const bf_kernels bf_kernels_neon = {KERNEL_TABLE("neon")};
