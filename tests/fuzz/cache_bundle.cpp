
#include "cache/bundle.h"
#include "tests/fuzz/fuzzer.h"

using namespace braze::cache;

void braze::fuzz(const std::string& input) {
  for (const auto& [key, file] : read_bundle(input))
    require(is_key(key) && decode_entry(key, file));
}
