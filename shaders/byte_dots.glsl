// Dot products of four packed bytes. On a device without them, the runtime clears the constant and cuts them out.
layout(constant_id = 2) const bool has_byte_dots = true;
spirv_instruction(extensions = ["SPV_KHR_integer_dot_product"], capabilities = [6018, 6019], id = 4450)
int OpSDot(int a, int b, spirv_literal int format);
spirv_instruction(extensions = ["SPV_KHR_integer_dot_product"], capabilities = [6018, 6019], id = 4452)
int OpSUDot(int a, int unsigned_b, spirv_literal int format);

ivec4 signed_bytes(const int word) { return ivec4(word) << ivec4(24, 16, 8, 0) >> 24; }
int sum_lanes(const ivec4 x) { return x.x + x.y + x.z + x.w; }

int dot_signed(const int a, const int b) {
  if (has_byte_dots) return OpSDot(a, b, 0);
  return sum_lanes(signed_bytes(a) * signed_bytes(b));
}

int dot_mixed(const int unsigned_a, const int b) {
  if (has_byte_dots) return OpSUDot(b, unsigned_a, 0);
  return sum_lanes((signed_bytes(unsigned_a) & 255) * signed_bytes(b));
}
