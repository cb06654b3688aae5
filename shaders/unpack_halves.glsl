// Weights and quantized scales may be subnormal, and without DenormPreserve a driver may flush those. On a device that lacks the
// mode, the runtime clears the constant and cuts the mode out.
layout(constant_id = 3) const bool keeps_f16_subnormals = true;
spirv_execution_mode(capabilities = [4464], 4459, 16);

vec2 unpack_halves(const uint word) {
  if (keeps_f16_subnormals) return unpackHalf2x16(word);
  uvec2 bits = uvec2(word, word >> 16), size = bits & 0x7fffu;
  vec2 subnormal = uintBitsToFloat(floatBitsToUint(vec2(size) / 16777216.0) | (bits & 0x8000u) << 16);
  return mix(unpackHalf2x16(word), subnormal, lessThan(size, uvec2(0x400u)));
}

float widen_half(const float16_t x) {
  if (keeps_f16_subnormals) return float(x);
  return unpack_halves(uint(float16BitsToUint16(x))).x;
}

float16_t narrow_to_half(const float x) {
  if (keeps_f16_subnormals) return float16_t(x);
  precise float sum = abs(x) + 0.5;  // Its last bit is worth as much as that of a subnormal.
  uint subnormal = (floatBitsToUint(sum) - 0x3f000000u) | (floatBitsToUint(x) >> 16 & 0x8000u);
  return uint16BitsToFloat16(abs(x) < 1.0 / 16384.0 ? uint16_t(subnormal) : float16BitsToUint16(float16_t(x)));
}
