// Runs an exported model, and prints the median seconds of a call.
#include <braze/model.h>

#include <algorithm>
#include <chrono>
#include <iostream>

namespace {

std::vector<braze::Tensor> arguments_for(const braze::Model& model, const char* path) {
  const std::vector<braze::NamedTensor> given = braze::read_tensors(path);
  std::vector<braze::Tensor> arguments;
  for (const braze::Port& input : model.inputs()) {
    const auto found = std::ranges::find(given, input.name, &braze::NamedTensor::name);
    if (found == given.end()) throw std::runtime_error("no tensor is named " + input.name);
    arguments.push_back(found->tensor);
  }
  return arguments;
}

double median_seconds(const braze::Model& model, const std::vector<braze::Tensor>& arguments,
                      int calls) {
  std::vector<double> seconds;
  for (int call = 0; call < calls; ++call) {
    const auto start = std::chrono::steady_clock::now();
    const std::vector<braze::Tensor> results = model.run(arguments);
    seconds.push_back(
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  std::ranges::sort(seconds);
  return seconds[seconds.size() / 2];
}

}  // namespace

int main(int count, char** words) try {
  if (count < 4 || count > 5) {
    std::cerr << "usage: run_model MODEL INPUTS.safetensors OUTPUTS.safetensors [CALLS]\n";
    return 2;
  }
  const braze::Model model = braze::load(words[1]);
  const std::vector<braze::Tensor> arguments = arguments_for(model, words[2]);
  const std::vector<braze::Port> outputs = model.outputs();
  std::vector<braze::NamedTensor> results;
  for (const braze::Tensor& result : model.run(arguments))
    results.push_back({outputs[results.size()].name, result});
  braze::write_tensors(words[3], results);
  std::cout << median_seconds(model, arguments, count == 5 ? std::max(std::stoi(words[4]), 1) : 1)
            << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
