#include "codegen_gpu/architecture.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <ranges>

#include "support/error.h"

namespace braze {
namespace {

constexpr int kSimdsSharingLds = 4;

constexpr GpuFamily kVega{64, MatrixCores::None, 256, 4, 10, 65536};
constexpr GpuFamily kCdna{64, MatrixCores::Mfma, 512, 8, 8, 65536};
constexpr GpuFamily kCdna4{64, MatrixCores::Mfma, 512, 8, 8, 163840};
constexpr GpuFamily kRdna2{32, MatrixCores::None, 1024, 16, 16, 131072};
constexpr GpuFamily kRdna3{32, MatrixCores::WmmaGfx11, 1536, 24, 16, 131072};
constexpr GpuFamily kSmallRdna3{32, MatrixCores::WmmaGfx11, 1024, 16, 16, 131072};
constexpr GpuFamily kRdna4{32, MatrixCores::WmmaGfx12, 1536, 24, 16, 131072};

const std::map<std::string_view, GpuFamily>& families() {
  // gfx908 lacks the bfloat16 MFMA of its successors, so it gets plain multiply-adds.
  static const std::map<std::string_view, GpuFamily> table = {
      {"gfx906", kVega},        {"gfx908", kVega},        {"gfx90a", kCdna},
      {"gfx942", kCdna},        {"gfx950", kCdna4},       {"gfx1030", kRdna2},
      {"gfx1031", kRdna2},      {"gfx1032", kRdna2},      {"gfx1100", kRdna3},
      {"gfx1101", kRdna3},      {"gfx1102", kSmallRdna3}, {"gfx1103", kSmallRdna3},
      {"gfx1150", kSmallRdna3}, {"gfx1151", kRdna3},      {"gfx1200", kRdna4},
      {"gfx1201", kRdna4}};
  return table;
}

}  // namespace

std::string_view Architecture::multiplier(DType dtype) const {
  if (cores == MatrixCores::Mfma) return "MFMA";
  return cores != MatrixCores::None && is_half(dtype) ? "WMMA" : "FMA";
}

int Architecture::occupancy(int used_registers, std::int64_t used_lds_bytes, int threads) const {
  const int granules = std::max((used_registers + register_granule - 1) / register_granule, 1);
  const std::int64_t blocks = lds_bytes / std::max<std::int64_t>(used_lds_bytes, 1);
  const std::int64_t by_lds = (blocks * (threads / wave) + kSimdsSharingLds - 1) / kSimdsSharingLds;
  return static_cast<int>(
      std::min<std::int64_t>({most_waves, registers / (granules * register_granule), by_lds}));
}

Architecture parse_architecture(std::string_view id) {
  const std::string_view processor = id.substr(0, id.find(':'));
  const auto family = families().find(processor);
  if (family == families().end()) {
    fail(ErrorKind::InvalidArgument, "unknown GPU architecture {:?}; braze knows {}", processor,
         fmt::join(std::views::keys(families()), ", "));
  }
  std::string_view features = id.substr(processor.size());
  for (const std::string_view known : {":sramecc+", ":sramecc-", ":xnack+", ":xnack-"}) {
    if (features.starts_with(known)) features.remove_prefix(known.size());
  }
  if (!features.empty()) {
    fail(ErrorKind::InvalidArgument,
         "unknown GPU features {:?}; they are written as in {}:sramecc+:xnack-", features,
         processor);
  }
  return {family->second, std::string(id)};
}

}  // namespace braze
