#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "lowering/ir/loop_ir.h"
#include "lowering/ir/tuning.h"
#include "runtime/plan.h"

namespace braze::codegen {

/// How one step was made, for people. `kind` is empty for a host call, control flow and a frozen
/// step.
struct StepNotes {
  std::string kind;
  std::string schedule;
  std::vector<std::string> sources = {};  ///< Each is compiled by itself.
  int position = 0;                       ///< Among the plan's steps. Merged steps share one.
};

/// Of distinct kernels.
struct BuildCounts {
  int compiled = 0;
  int cache_hits = 0;
  int cache_misses = 0;  ///< Zero without a cache.
};

struct Code {
  Plan plan;
  std::vector<StepNotes> notes = {};  ///< By step of the program.
  BuildCounts counts = {};
};

enum class Listing : std::uint8_t { Source, Assembly };

/// What the pipeline asks of a target, in the order in which it asks.
class Backend {
 public:
  virtual ~Backend() = default;

  [[nodiscard]] virtual Graph adapt_graph(Graph graph) const { return graph; }
  [[nodiscard]] virtual Tuning tuning() const { return {}; }
  /// Whether this call runs in a kernel that can apply an epilogue.
  virtual bool takes_epilogue(const Call& call, const Program& program) = 0;
  /// Runs after fusion.
  virtual void adapt_loops(Program& /*program*/) const {}
  /// Makes runnable steps of the program's. `names` has one for each.
  virtual Code generate(const Program& program, std::span<const std::string> names) = 0;
  /// In place of generate(): the code of every step, for people.
  virtual std::string listing(const Program& program, std::span<const std::string> names,
                              Listing form) = 0;
  /// The text that precedes each source in the notes.
  [[nodiscard]] virtual std::string prelude() const = 0;
};

/// A plan with the program's buffers, symbols and faults, and no step yet.
Plan empty_plan(const Program& program);

/// A step with its name and footprint. Only that of a host call has its action already. The
/// pipeline adds that of control flow.
PlannedStep planned_step(const ProgramStep& step, const std::string& name);

/// The ops and source lines behind these steps, for the cache's listing.
std::map<std::string, std::string> describe_origins(std::span<const ProgramStep> steps,
                                                    const Program& program);

}  // namespace braze::codegen
