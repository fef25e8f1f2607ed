#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <string_view>
#include <utility>

namespace braze {

enum class LogLevel : std::uint8_t { Debug, Info, Warn, Error, Off };

/// Sets the levels of the whole process from a spec such as "info" or "warn,fusion=debug".
/// Until then the level is warn.
void set_log_levels(std::string_view spec);

/// Throws the error that set_log_levels would throw, and changes nothing.
void check_log_levels(std::string_view spec);

bool log_enabled(LogLevel level, std::string_view component);

/// Writes one line to standard error, whatever the levels are.
void write_log(LogLevel level, std::string_view component, std::string_view message);

template <class... Args>
void log_at(LogLevel level, std::string_view component, fmt::format_string<Args...> format,
            Args&&... args) {
  if (log_enabled(level, component)) {
    write_log(level, component, fmt::format(format, std::forward<Args>(args)...));
  }
}

template <class... Args>
void log_debug(std::string_view component, fmt::format_string<Args...> format, Args&&... args) {
  log_at(LogLevel::Debug, component, format, std::forward<Args>(args)...);
}

template <class... Args>
void log_info(std::string_view component, fmt::format_string<Args...> format, Args&&... args) {
  log_at(LogLevel::Info, component, format, std::forward<Args>(args)...);
}

template <class... Args>
void log_warn(std::string_view component, fmt::format_string<Args...> format, Args&&... args) {
  log_at(LogLevel::Warn, component, format, std::forward<Args>(args)...);
}

}  // namespace braze
