#pragma once

#include <array>
#include <concepts>
#include <functional>
#include <memory>
#include <span>
#include <tuple>
#include <utility>
#include <vector>

#include "braze/settings.h"
#include "braze/traced.h"

namespace braze {
namespace detail {

/// What has been compiled of one function.
class BRAZE_API Versions {
 public:
  using Body = std::function<std::vector<Traced>(std::span<const Traced>)>;

  explicit Versions(const Settings& settings);
  /// Traces `body` first, if no version fits these arguments.
  [[nodiscard]] std::vector<Tensor> run(std::span<const Tensor> arguments, const Body& body) const;
  [[nodiscard]] int compilations() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

inline std::vector<Traced> as_list(const Traced& result) { return {result}; }
inline std::vector<Traced> as_list(std::vector<Traced> results) { return results; }
template <class Tuple, std::size_t = std::tuple_size<Tuple>::value>
std::vector<Traced> as_list(const Tuple& results) {
  return std::apply([](const auto&... each) { return std::vector<Traced>{each...}; }, results);
}

template <class>
using AsTraced = const Traced&;

}  // namespace detail

/// Any number of threads may call it at once. Copies share their compiled code.
template <class Callable>
class Function {
 public:
  Function(Callable callable, const Settings& settings)
      : callable_(std::move(callable)), versions_(settings) {}

  /// Gives a Tensor if the callable returns a Traced, and a std::vector<Tensor> if it returns a
  /// vector, array, pair or tuple of them. Each is new and row-major.
  template <std::convertible_to<Tensor>... Arguments>
  auto operator()(const Arguments&... arguments) const {
    const auto body = [this](std::span<const Traced> traced) {
      return [&]<std::size_t... k>(std::index_sequence<k...>) {
        return detail::as_list(std::invoke(callable_, traced[k]...));
      }(std::index_sequence_for<Arguments...>());
    };
    std::vector<Tensor> results =
        versions_.run(std::array<Tensor, sizeof...(Arguments)>{Tensor(arguments)...}, body);
    using Result = std::invoke_result_t<const Callable&, detail::AsTraced<Arguments>...>;
    if constexpr (std::convertible_to<Result, Traced>) {
      return Tensor(std::move(results[0]));
    } else {
      return results;
    }
  }

  /// Within another traced function, it becomes a part of that.
  template <class... Arguments>
    requires(std::same_as<Arguments, Traced> || ...)
  auto operator()(const Arguments&... arguments) const {
    return std::invoke(callable_, Traced(arguments)...);
  }

  /// How many times it has been traced and compiled.
  [[nodiscard]] int compilations() const { return versions_.compilations(); }

 private:
  Callable callable_;
  detail::Versions versions_;
};

/// `callable` takes and returns Traced tensors. It runs only when no compiled version fits the
/// dtypes, shapes and strides of a call. A size that has changed once is dynamic from then on.
template <class Callable>
Function<Callable> compile(Callable callable, const Settings& settings = {}) {
  return {std::move(callable), settings};
}

}  // namespace braze
