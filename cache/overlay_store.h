#pragma once

#include <mutex>

#include "cache/store.h"

namespace braze::cache {

/// A model's own code, in front of the cache if there is one. It gains all that passes through.
class OverlayStore final : public CodeStore {
 public:
  OverlayStore(std::map<std::string, std::string>& code, std::optional<Store> cache)
      : code_(code), cache_(std::move(cache)) {}

  [[nodiscard]] std::optional<std::string> get(const Digest& key) const override {
    const std::scoped_lock lock(mutex_);
    if (const auto found = code_.find(key.hex()); found != code_.end()) return found->second;
    std::optional<std::string> payload = cache_ ? cache_->get(key) : std::nullopt;
    if (payload) code_[key.hex()] = *payload;
    return payload;
  }

  void put(const Digest& key, EntryLabel label, std::string_view payload) const override {
    if (cache_) cache_->put(key, std::move(label), payload);
    const std::scoped_lock lock(mutex_);
    code_[key.hex()] = payload;
  }

 private:
  std::map<std::string, std::string>& code_;
  std::optional<Store> cache_;
  mutable std::mutex mutex_;
};

}  // namespace braze::cache
