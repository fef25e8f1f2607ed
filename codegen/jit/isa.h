#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace braze::codegen {

/// The x86 levels that braze generates for: x86-64-v2, v3 and v4. Each includes those before it.
enum class Isa : std::uint8_t { Sse42, Avx2, Avx512 };

inline constexpr std::array kAllIsas = {Isa::Sse42, Isa::Avx2, Isa::Avx512};

/// Whether this processor and its operating system can run code for `isa`.
bool host_supports(Isa isa);

/// Whether the host has the 8-bit dot products of VNNI, for vectors of this level.
bool host_has_vnni(Isa isa);

/// Whether this level comes with AMX, for int8 and bfloat16. The first call on such a processor
/// asks Linux to let the process use it.
bool host_has_amx(Isa isa);
bool host_has_amx_float16(Isa isa);

/// Whether the host multiplies bfloat16 pairs at twice the rate of float32, for this level. Intel's
/// processors have the instruction too, but at no gain.
bool host_has_fast_bf16(Isa isa);

/// Whether non-temporal prefetches are known to reach the memory's full bandwidth on the host.
bool host_streams_past_caches();

/// The highest level that the host supports.
Isa host_isa();

/// "sse4.2", "avx2" or "avx512".
std::string_view name(Isa isa);

/// The inverse of name(); "native" gives host_isa().
Isa parse_isa(std::string_view text);

/// The width of a vector register.
constexpr int vector_bytes(Isa isa) { return 16 << static_cast<int>(isa); }

}  // namespace braze::codegen
