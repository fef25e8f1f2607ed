#include "support/log.h"

#include <fmt/ranges.h>
#include <spdlog/details/log_msg.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <algorithm>
#include <array>
#include <map>
#include <ranges>
#include <string>

#include "support/error.h"
#include "support/fork_safe_mutex.h"
#include "support/text.h"

namespace braze {
namespace {

// Both are in the order of LogLevel.
constexpr std::array<std::string_view, 5> kLevelNames = {"debug", "info", "warn", "error", "off"};
constexpr std::array kSpdlogLevels = {spdlog::level::debug, spdlog::level::info,
                                      spdlog::level::warn, spdlog::level::err, spdlog::level::off};

struct Levels {
  LogLevel others = LogLevel::Warn;
  std::map<std::string, LogLevel, std::less<>> by_component;
};

struct Log {
  Log() { sink.set_pattern("[%T.%e] [braze.%n] [%l] %v"); }

  Levels levels;
  spdlog::sinks::stderr_sink_st sink;
};

/// Never destroyed, as the host may drop compiled functions while it exits.
Log& process_log() {
  static Log& log = *new Log;
  return log;
}

LogLevel parse_level(std::string_view name) {
  const auto* found = std::ranges::find(kLevelNames, name == "warning" ? "warn" : name);
  if (found == kLevelNames.end()) {
    fail(ErrorKind::InvalidArgument, "unknown log level {:?}; the levels are {}", name,
         fmt::join(kLevelNames, ", "));
  }
  return static_cast<LogLevel>(found - kLevelNames.begin());
}

Levels parse_levels(std::string_view spec) {
  Levels levels;
  for (const auto part : std::views::split(spec, ',')) {
    const std::string_view item(part.begin(), part.end());
    if (const std::size_t equals = item.find('='); equals != std::string_view::npos) {
      levels.by_component[std::string(trimmed(item.substr(0, equals)))] =
          parse_level(trimmed(item.substr(equals + 1)));
    } else {
      levels.others = parse_level(trimmed(item));
    }
  }
  return levels;
}

}  // namespace

void set_log_levels(std::string_view spec) {
  Levels levels = parse_levels(spec);
  const std::scoped_lock lock(fork_safe_mutex<Log>());
  process_log().levels = std::move(levels);
}

void check_log_levels(std::string_view spec) { parse_levels(spec); }

bool log_enabled(LogLevel level, std::string_view component) {
  const std::scoped_lock lock(fork_safe_mutex<Log>());
  const Levels& levels = process_log().levels;
  const auto found = levels.by_component.find(component);
  return level >= (found == levels.by_component.end() ? levels.others : found->second);
}

void write_log(LogLevel level, std::string_view component, std::string_view message) {
  const std::scoped_lock lock(fork_safe_mutex<Log>());
  process_log().sink.log({component, kSpdlogLevels.at(static_cast<std::size_t>(level)), message});
}

}  // namespace braze
