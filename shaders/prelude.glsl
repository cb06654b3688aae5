#version 450
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_shader_explicit_arithmetic_types : require
#extension GL_EXT_spirv_intrinsics : require
#extension GL_KHR_shader_subgroup_basic : require

// SignedZeroInfNanPreserve, for f32. Without it a driver may assume that there are no NaNs or infinities.
spirv_execution_mode(capabilities = [4466], 4461, 32);

// Some software drivers silently end all loops after a fixed number of trips. On those, the runtime sets this budget,
// and a kernel that exceeds it raises the alarm. Elsewhere it is 0, and the driver compiles the counting away.
layout(constant_id = 0) const uint trip_budget = 0;
layout(buffer_reference, buffer_reference_align = 4) buffer Alarm { uint is_raised; };
uint trips = 0;

#define COUNT_TRIPS(first, end) \
  if (trip_budget != 0) { \
    trips = min(trips, trip_budget) + 1 + (first < end ? uint(min(uint64_t(end - first), trip_budget)) : 0); \
    if (trips > trip_budget) Alarm(alarm).is_raised = 1; \
  }

// lavapipe loads from an address that all lanes share even when none of them is active, so it must not know that they do.
layout(constant_id = 1) const bool is_software = false;
#define PER_LANE(address) (is_software ? address + (gl_SubgroupInvocationID & opaque_zero) : address)
