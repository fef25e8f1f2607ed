#pragma once

#include <dlpack/dlpack.h>

#include <cstdint>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "api/compiler/options.h"
#include "codegen/backend.h"
#include "graph/ir/graph.h"
#include "runtime/executable.h"

namespace braze::api {

/// What one native step of an executable is, for people.
struct KernelReport {
  static constexpr int kInSubgraph = -1;

  std::string name;
  std::string kind;      ///< Such as "generated", "matmul", "conv", "attention" or "cond".
  std::string schedule;  ///< What was picked, and why.
  std::string loops;     ///< The loop nest's text.
  std::string source;    ///< Generated C++ or HIP, without the prelude.
  std::vector<Origin> origins;
  int step = 0;            ///< The position among the executable's steps, or kInSubgraph.
  std::int64_t flops = 0;  ///< Like `bytes`, at the hinted sizes.
  std::int64_t bytes = 0;
};

struct Compiled {
  std::shared_ptr<const Executable> executable;
  std::vector<KernelReport> kernels;
  std::vector<std::string> fusion_refusals;
  double seconds = 0;
  std::string loops;                 ///< The fused program's text, for compile_loops().
  std::set<std::string> cache_keys;  ///< Those of its code and its timings.
};

/// The whole pipeline, from a graph to machine code. It may run on several threads at once.
/// `memory` is where the graph's tensors will be. A `store` takes the place of the cache.
Compiled compile(Graph graph, const Options& options, DLDevice memory = {kDLCPU, 0},
                 const cache::CodeStore* store = nullptr);

/// The same from the `loops` of an earlier compilation with these options, which skips lowering.
Compiled compile_loops(std::string loops, const Options& options, DLDevice memory = {kDLCPU, 0});

/// The program that compile() generates code for, as text.
std::string loops_text(Graph graph, const Options& options);

/// The code that compile() generates, as text. It also goes into `store`, where compile() would
/// look for it. This machine need not be able to run it, and a named architecture needs no GPU.
std::string listing(Graph graph, const Options& options, Listing form,
                    const cache::CodeStore* store = nullptr);

}  // namespace braze::api
