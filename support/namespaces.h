#pragma once

// Each top-level folder has the namespace of its name, but for include/ and support/, which share
// `braze`. The types of the IRs and of the runtime are on most lines of the code that builds on
// them, so that code sees them without a qualifier. All other names need one.

// clang-format off
namespace braze {
namespace graph {}
namespace runtime { using namespace graph; }
namespace lowering { using namespace graph; }
namespace capture { using namespace runtime; }
namespace codegen { using namespace lowering; using namespace runtime; }
namespace codegen_cpu { using namespace codegen; }
namespace codegen_gpu { using namespace codegen; }
namespace api { using namespace codegen; }
namespace python { using namespace api; }
}  // namespace braze
// clang-format on
