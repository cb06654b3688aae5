#version 450
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require

// Finds out whether the driver ends long loops early: it writes how many of the trips asked for were really made.

layout(local_size_x = 1) in;
layout(buffer_reference, buffer_reference_align = 4) buffer Counter { uint value; };
layout(binding = 0) uniform Parameters {
  uvec3 first_group;
  uint opaque_zero;
  uint64_t alarm;
  uint64_t result;
  int64_t wanted;
};

void main() {
  uint made = 0;  // The zero keeps the driver from working out the sum without the loop.
  for (uint trip = 0; trip < uint(wanted); ++trip) made += 1 + (made & opaque_zero);
  Counter(result).value = made;
}
