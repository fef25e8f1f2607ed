#include <fmt/ostream.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "api/cli/commands.h"
#include "api/models/onnx_file.h"
#include "api/models/stored_model.h"
#include "support/text.h"

namespace braze::api {
namespace {

void print_report(const CommandContext& context, const Json& report) {
  if (context.json) {
    print_json(context.out, report);
    return;
  }
  std::vector<std::vector<std::string>> rows;
  for (const auto& [key, value] : report.items()) {
    if (value.is_string()) rows.push_back({key, value.get<std::string>()});
    if (!value.is_object()) continue;
    for (const auto& [name, type] : value.items())
      rows.push_back({key, fmt::format("{}: {}", name, type.get<std::string>())});
  }
  print_table(context.out, rows);
}

void inspect_onnx_file(const CommandContext& context) {
  const auto model = load_model(context.file, {{"target", "cpu"}});
  Json report = Json::object();
  for (const Port& port : model->inputs) report["input"][port.name] = describe_type(port);
  for (const Port& port : model->outputs) report["output"][port.name] = describe_type(port);
  print_report(context, report);
}

}  // namespace

std::vector<Tensor> read_inputs(const std::vector<std::string>& given,
                                const std::vector<Port>& ports) {
  std::vector<std::string> names;
  for (const Port& port : ports) names.push_back(port.name);
  std::vector<std::optional<Tensor>> inputs(names.size());
  std::vector<Tensor> unnamed;
  for (const std::string& text : given) {
    const std::size_t equals = std::filesystem::exists(text) ? std::string::npos : text.find('=');
    const bool has_name = equals != std::string::npos;
    std::vector<NamedTensor> tensors = read_tensors(has_name ? text.substr(equals + 1) : text);
    demand(!has_name || tensors.size() == 1, "{:?} needs a file with one tensor", text);
    if (has_name) tensors[0].name = text.substr(0, equals);
    for (auto& [name, tensor] : tensors) {
      const auto found = std::ranges::find(names, name);
      if (found == names.end() && !has_name && tensors.size() == 1) {
        unnamed.push_back(std::move(tensor));
        continue;
      }
      demand(found != names.end(), "the model has no input {:?}; its inputs are {}", name, names);
      demand(!std::exchange(inputs[found - names.begin()], std::move(tensor)),
             "input {:?} is given twice", name);
    }
  }
  std::vector<Tensor> ordered;
  auto next = unnamed.begin();
  for (std::size_t k = 0; k < names.size(); ++k) {
    demand(inputs[k] || next != unnamed.end(), "input {:?} is missing; the inputs are {}", names[k],
           names);
    ordered.push_back(inputs[k] ? *inputs[k] : *next++);
  }
  demand(next == unnamed.end(), "there are too many inputs; the model takes {}", names);
  return ordered;
}

void run_model(const CommandContext& context) {
  set_thread_count(context.threads);
  const auto model = load_model(context.file, context.settings);
  const std::vector<Tensor> inputs = read_inputs(context.inputs, model->inputs);
  std::vector<NamedTensor> results;
  Json report = Json::object();
  for (Tensor& result : call_natively(*model, views_of(inputs))) {
    const std::string& name = model->outputs[results.size()].name;
    report["output"][name] = fmt::format("{}{}", dtype_name(result.dtype()), result.shape());
    results.push_back({name, std::move(result)});
  }
  if (!context.output.empty()) write_tensors(context.output, results);
  print_report(context, report);
}

void inspect_model(const CommandContext& context) {
  if (is_onnx_file(context.file)) return inspect_onnx_file(context);
  const OpenedModel opened(context.file);
  const ModelFile& file = opened.file;
  const ClosedGraph& general = file.graphs[0];
  const Graph& graph = general.graph;
  std::vector<std::string> targets = file.isas;
  targets.insert(targets.end(), file.gpus.begin(), file.gpus.end());
  Json report = {{"release", file.release},
                 {"size", size_text(opened.mapping->bytes().size())},
                 {"code", fmt::format("{}", fmt::join(targets, ", "))},
                 {"option", file.options}};
  for (std::size_t k = 0; k < general.arguments.size(); ++k)
    report["input"][general.arguments[k]] = describe_type(general.input(k).type);
  for (std::size_t k = 0; k < file.results.size(); ++k)
    report["output"][file.results[k]] = describe_type(graph[graph.outputs[k].value].type);
  for (std::size_t k = 0; k < general.guards.size(); ++k)
    report["needs"][std::to_string(k + 1)] = general.guards[k].text;
  for (std::size_t k = 1; k < file.graphs.size(); ++k) {
    std::vector<std::string> types;
    for (std::size_t input = 0; input < general.arguments.size(); ++input)
      types.push_back(describe_type(file.graphs[k].input(input).type));
    report["also takes"][std::to_string(k)] = fmt::format("{}", fmt::join(types, ", "));
  }
  print_report(context, report);
}

}  // namespace braze::api
