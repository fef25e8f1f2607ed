#include "codegen_gpu/architecture.h"

#include <gmock/gmock.h>

#include "codegen_gpu/driver/hiprtc.h"
#include "codegen_gpu/driver/rocm_library.h"
#include "support/error.h"

namespace braze {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

TEST(Architecture, TakesKnownProcessorsAndFeaturesOnly) {
  EXPECT_EQ(parse_architecture("gfx90a:sramecc+:xnack-").processor(), "gfx90a");
  EXPECT_EQ(parse_architecture("gfx1201").wave, 32);
  for (const char* id :
       {"", "gfx", "sm_90", "gfx942:", "gfx942:xnack", "gfx942 -O0", "gfx942:xnack+ -O0"}) {
    EXPECT_THAT([&] { parse_architecture(id); }, ThrowsMessage<Error>(HasSubstr("unknown GPU")))
        << id;
  }
}

TEST(Architecture, OccupancyIsLimitedByRegistersAndLds) {
  const Architecture cdna = parse_architecture("gfx942");
  EXPECT_EQ(cdna.occupancy(64, 0, 256), 8);
  EXPECT_EQ(cdna.occupancy(65, 0, 256), 7);
  EXPECT_EQ(cdna.occupancy(256, 0, 256), 2);
  EXPECT_EQ(cdna.occupancy(8, 32768, 256), 2);
  EXPECT_EQ(parse_architecture("gfx1100").occupancy(97, 0, 256), 12);
}

TEST(RocmLibrary, SaysWhatIsMissing) {
  EXPECT_THAT([] { RocmLibrary("no_such_part"); },
              ThrowsMessage<Error>(testing::ContainsRegex("libno_such_part.*ROCM_PATH")));
  EXPECT_THAT([] { (void)RocmLibrary("hiprtc")["no_such_function"]; },
              ThrowsMessage<Error>(HasSubstr("has no no_such_function")));
}

TEST(Hiprtc, AnErrorHasTheCompilersMessage) {
  EXPECT_THAT(
      [] {
        compile_with_hiprtc("__global__ void k() { mistyped(); }", parse_architecture("gfx942"));
      },
      ThrowsMessage<Error>(HasSubstr("undeclared identifier 'mistyped'")));
}

}  // namespace
}  // namespace braze
