#pragma once

#include <pthread.h>

#include <mutex>

namespace braze {

/// The one mutex of `Owner`. A fork waits for it, so a child never inherits it locked, nor the
/// state that it guards half changed. Take no other such mutex while holding it.
template <class Owner>
std::mutex& fork_safe_mutex() {
  static std::mutex mutex;
  [[maybe_unused]] static const int registered =
      pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); }, [] { mutex.unlock(); });
  return mutex;
}

}  // namespace braze
