#include "api/files/model_file.h"

#include <sstream>

#include "support/hash.h"
#include "support/text.h"
#include "tests/fuzz/fuzzer.h"

using namespace braze::api;

void braze::fuzz(const std::string& input) {
  // No mutation of the description would get past its checksum.
  std::string_view rest = input;
  const std::string_view first = take_line(rest);
  take_line(rest);
  std::string_view description = rest;
  const std::string sealed =
      fmt::format("{}\n{}\n{}", first, digest(take_line(description)).hex(), rest);
  const ModelFile model = read_model(sealed, nullptr);

  std::ostringstream out;
  write_model(model, out);
  try {
    require(read_model(out.view(), nullptr).code == model.code);
  } catch (const Error&) {
    std::abort();
  }
}
