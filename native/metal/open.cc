// Opens the Metal backend: refuses a GPU that cannot run the kernels, and loads the kernel set that was asked for.
#include "metal/metal-backend.h"

namespace deltafin {

std::vector<std::string> instructionSets() { return {"tuned", "plain"}; }
std::vector<ListedGpu> listGpus() { return {}; }

std::unique_ptr<Backend> createBackend(const BackendOptions& options) {
  const std::string& name = options.instructionSet;
  if (!name.empty() && name != "tuned" && name != "plain") {
    throw std::runtime_error("Metal has the kernel sets tuned and plain, and no \"" + name + "\"");
  }
  std::shared_ptr<metal::Device> device = metal::openDevice(options.ordinal);
  // Every kernel that sums needs simd_sum, which older families lack. A virtual machine's GPU is one of those.
  if (!device->isApple7OrLater()) {
    throw std::runtime_error("no Metal device can run the kernels: " + device->name() +
                             " is older than Apple7, the GPU family of the M1");
  }
  const auto kernels = name == "plain" ? metal::KernelSet::plain : metal::KernelSet::tuned;
  device->load(kernels);
  return std::make_unique<metal::MetalBackend>(std::move(device), kernels);
}

BackendInfo metal::MetalBackend::info() const {
  const Device& device = queue_->device();
  BackendInfo info{device.name() + (kernels_ == KernelSet::plain ? " (plain kernels)" : ""), true,
                   device.maxBufferBytes()};
  info.multipliesPacked = true;
  return info;
}

}  // namespace deltafin
