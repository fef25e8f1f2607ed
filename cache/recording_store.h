#pragma once

#include <mutex>
#include <set>
#include <string>

#include "cache/code_store.h"

namespace braze::cache {

/// Notes the keys that are asked of another store, so that their entries can go into a bundle.
class RecordingStore final : public CodeStore {
 public:
  explicit RecordingStore(const CodeStore& store) : store_(store) {}

  [[nodiscard]] std::optional<std::string> get(const Digest& key) const override {
    note(key.hex());
    return store_.get(key);
  }

  void put(const Digest& key, EntryLabel label, std::string_view payload) const override {
    note(key.hex());
    store_.put(key, std::move(label), payload);
  }

  void note(std::string key) const {
    const std::scoped_lock lock(mutex_);
    keys_.insert(std::move(key));
  }

  [[nodiscard]] std::set<std::string> keys() const {
    const std::scoped_lock lock(mutex_);
    return keys_;
  }

 private:
  const CodeStore& store_;
  mutable std::mutex mutex_;
  mutable std::set<std::string> keys_;
};

}  // namespace braze::cache
