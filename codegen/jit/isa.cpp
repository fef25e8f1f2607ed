#include "codegen/jit/isa.h"

#include <fmt/ranges.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <ranges>

#include "support/error.h"

namespace braze::codegen {
namespace {

constexpr std::array<std::string_view, kAllIsas.size()> kNames = {"sse4.2", "avx2", "avx512"};

}  // namespace

bool host_supports(Isa isa) {
  switch (isa) {
    case Isa::Sse42:
      return __builtin_cpu_supports("x86-64-v2");
    case Isa::Avx2:
      return __builtin_cpu_supports("x86-64-v3");
    case Isa::Avx512:
      return __builtin_cpu_supports("x86-64-v4");
  }
  return false;
}

bool host_has_vnni(Isa isa) {
  return (isa == Isa::Avx512 && __builtin_cpu_supports("avx512vnni") != 0) ||
         (isa == Isa::Avx2 && __builtin_cpu_supports("avxvnni") != 0);
}

bool host_has_amx(Isa isa) {
  if (isa != Isa::Avx512 || __builtin_cpu_supports("amx-int8") == 0 ||
      __builtin_cpu_supports("amx-bf16") == 0 || __builtin_cpu_supports("avx512bf16") == 0)
    return false;
  // Older headers lack these two.
  constexpr long kRequestPermission = 0x1023;
  constexpr long kTileData = 18;
  static const bool kPermitted = syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
  return kPermitted;
}

bool host_has_amx_float16(Isa isa) {
  return host_has_amx(isa) && __builtin_cpu_supports("amx-fp16") != 0;
}

bool host_has_fast_bf16(Isa isa) {
  return isa == Isa::Avx512 && __builtin_cpu_supports("avx512bf16") != 0 &&
         __builtin_cpu_is("amd") != 0;
}

bool host_streams_past_caches() { return __builtin_cpu_is("amd") != 0; }

Isa host_isa() {
  for (const Isa isa : std::views::reverse(kAllIsas)) {
    if (host_supports(isa)) return isa;
  }
  fail(ErrorKind::Unsupported, "braze needs a processor with SSE4.2");
}

std::string_view name(Isa isa) { return kNames.at(static_cast<std::size_t>(isa)); }

Isa parse_isa(std::string_view text) {
  if (text == "native") return host_isa();
  for (const Isa isa : kAllIsas) {
    if (text == name(isa)) return isa;
  }
  fail(ErrorKind::InvalidArgument, "unknown x86 level {:?}; the levels are native, {}", text,
       fmt::join(kNames, ", "));
}

}  // namespace braze::codegen
