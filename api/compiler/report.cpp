#include "api/compiler/report.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "lowering/ir/printer.h"

namespace braze::api {
namespace {

constexpr std::size_t kOpsInName = 5;
constexpr std::string_view kSideBySide = "; side by side with kernels on other tensors";

/// "gelu" for "aten.gelu.default". Names go into file names, so nothing but letters and digits.
std::string short_name(const std::string& op) {
  const std::size_t start = op.find('.') + 1;
  std::string name = op.substr(start, op.find('.', start) - start);
  std::ranges::replace_if(name, [](unsigned char c) { return std::isalnum(c) == 0; }, '_');
  return name.substr(std::min(name.find_first_not_of('_'), name.size()), 32);
}

void add_sibling(KernelReport& report, const KernelReport& sibling) {
  if (report.kind != "generated") {
    report.schedule += "; sharing the left operand, " + sibling.schedule;
  } else if (!report.schedule.ends_with(kSideBySide)) {
    report.schedule += kSideBySide;
  }
  report.loops += sibling.loops;
  if (!sibling.source.empty())
    report.source += "// A sibling, compiled by itself.\n" + sibling.source;
  report.origins.insert(report.origins.end(), sibling.origins.begin(), sibling.origins.end());
  report.flops += sibling.flops;
  report.bytes += sibling.bytes;
}

}  // namespace

std::vector<std::string> step_names(const Program& program) {
  std::vector<std::string> names;
  for (const ProgramStep& step : program.steps) {
    std::vector<std::string> ops;
    for (const int origin : step.origins) {
      std::string op = short_name(program.origins[origin].op);
      if (ops.size() < kOpsInName && std::ranges::count(ops, op) == 0) ops.push_back(std::move(op));
    }
    names.push_back(ops.empty() ? "kernel" : fmt::format("{}", fmt::join(ops, "_")));
  }
  return names;
}

std::vector<KernelReport> kernel_reports(const Program& program, const Code& code) {
  std::vector<KernelReport> reports;
  for (std::size_t k = 0; k < program.steps.size(); ++k) {
    const ProgramStep& step = program.steps[k];
    const StepNotes& notes = code.notes[k];
    if (notes.kind.empty()) continue;
    KernelReport report{
        .name = code.plan.steps[notes.position].description,
        .kind = notes.kind,
        .schedule = notes.schedule,
        .loops = to_string(step),
        .source = fmt::format("{}", fmt::join(notes.sources, "// Compiled by itself.\n")),
        .origins = {},
        .step = notes.position};
    for (const int origin : step.origins) report.origins.push_back(program.origins[origin]);
    const StepCost cost = cost_of(step, program);
    report.flops = cost.flops;
    report.bytes = cost.bytes;
    if (step.joins_previous) {
      add_sibling(reports.back(), report);
    } else {
      reports.push_back(std::move(report));
    }
  }
  return reports;
}

std::vector<std::string> refusal_texts(const Graph& graph,
                                       std::span<const FusionRefusal> refusals) {
  const auto name = [&](int origin) { return origin < 0 ? "a copy" : graph.origins[origin].name; };
  std::vector<std::string> texts;
  for (const FusionRefusal& refusal : refusals) {
    texts.push_back(fmt::format("{} and {}: {}", name(refusal.first_origin),
                                name(refusal.second_origin), refusal.reason));
  }
  texts.erase(std::ranges::unique(texts).begin(), texts.end());
  return texts;
}

}  // namespace braze::api
