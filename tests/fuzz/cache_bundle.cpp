#include <sstream>

#include "cache/bundle.h"
#include "tests/fuzz/fuzzer.h"

using namespace braze::cache;

void braze::fuzz(const std::string& input) {
  std::istringstream in(input);
  read_bundle(in, [](std::string_view key, std::string_view file) {
    require(is_key(key) && decode_entry(key, file));
  });
}
