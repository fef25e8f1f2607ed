#pragma once

namespace braze {

/// One visitor for std::visit, made of several lambdas.
template <class... Lambdas>
struct Overloaded : Lambdas... {
  using Lambdas::operator()...;
};

}  // namespace braze
