#include <regex>

#include "codegen_gpu/driver/hip/hip.h"
#include "support/error.h"

namespace braze::codegen_gpu::hip {
namespace {

using enum MatrixCores;

constexpr int kKiB = 1024;

/// On RDNA, what HIP counts as a compute unit is a workgroup processor.
Architecture family_of(const std::string& processor, int generation) {
  const auto gcn = [](int units) -> Architecture {
    return {64, None, units, 64 * kKiB, 64 * kKiB, 256, 4, 10};
  };
  const auto cdna = [](int units, int lds) -> Architecture {
    return {64, Mfma, units, lds * kKiB, lds * kKiB, 512, 8, 8};
  };
  const auto rdna = [](MatrixCores cores, int units, int registers) -> Architecture {
    return {32, cores, units, 128 * kKiB, 64 * kKiB, registers, registers / 64, 16};
  };
  // gfx908 lacks the bfloat16 MFMA of its successors, so it gets plain multiply-adds.
  static const std::map<std::string, Architecture> listed = {
      {"gfx908", gcn(120)},
      {"gfx90a", cdna(110, 64)},
      {"gfx942", cdna(304, 64)},
      {"gfx950", cdna(256, 160)},
      {"gfx1030", rdna(None, 40, 1024)},
      {"gfx1100", rdna(WmmaGfx11, 48, 1536)},
      {"gfx1101", rdna(WmmaGfx11, 30, 1536)},
      {"gfx1102", rdna(WmmaGfx11, 16, 1024)},
      {"gfx1103", rdna(WmmaGfx11, 6, 1024)},
      {"gfx1150", rdna(WmmaGfx11, 8, 1024)},
      {"gfx1151", rdna(WmmaGfx11, 20, 1536)},
      {"gfx1200", rdna(WmmaGfx12, 16, 1536)},
      {"gfx1201", rdna(WmmaGfx12, 32, 1536)}};
  if (const auto found = listed.find(processor); found != listed.end()) return found->second;
  return generation < 10 ? gcn(60) : rdna(None, 20, 1024);
}

}  // namespace

Architecture architecture_named(std::string_view id) {
  constexpr std::size_t kLongest = 32;
  static const std::regex form("(gfx([6-9]|1[0-9])[0-9a-f]{2})(:sramecc[+-])?(:xnack[+-])?");
  std::match_results<std::string_view::const_iterator> parts;
  demand(id.size() <= kLongest && std::regex_match(id.begin(), id.end(), parts, form),
         "unknown GPU architecture {:?}; AMD's are written as gfx1100 or gfx942:sramecc+:xnack-",
         id);
  Architecture architecture = family_of(parts[1], std::stoi(parts[2]));
  architecture.id = id;
  return architecture;
}

}  // namespace braze::codegen_gpu::hip
