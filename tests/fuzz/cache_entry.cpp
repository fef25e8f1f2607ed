#include "cache/entry.h"
#include "support/hash.h"
#include "tests/fuzz/fuzzer.h"

using namespace braze::cache;

void braze::fuzz(const std::string& input) {
  const std::string key = digest("").hex();
  decode_entry(key, input);
  // No mutation would get past the checksum.
  const std::string sealed =
      fmt::format("braze cache entry 1\n{}\n{}", digest_parts({key, input}).hex(), input);
  if (const std::optional<Entry> entry = decode_entry(key, sealed)) {
    const auto again = decode_entry(key, encode_entry(key, entry->label, entry->payload));
    require(again && again->payload == entry->payload &&
            again->label.details == entry->label.details);
  }
}
