#pragma once

#include "api/models/runner.h"

namespace braze::api {

/// A call whose results are braze's own tensors.
class NativeCaller : public Caller {
 public:
  std::int64_t draw_seed() override;
  void* allocate_output(int index, const Layout& layout) override;
  std::byte* allocate_on_device(std::int64_t bytes) override;

  std::vector<Tensor> take_results(bool on_host);

 private:
  std::map<int, Tensor> results_;
  std::shared_ptr<const Device> device_;
  std::vector<std::shared_ptr<std::byte>> arenas_;
};

}  // namespace braze::api
