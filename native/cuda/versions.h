// What to tell a user whose NVIDIA driver does not match the toolkit that built the addon. Versions are in CUDA's own
// form, 1000 × major + 10 × minor. This needs no CUDA header, so that it is tested without one.
#pragma once

#include <string>

namespace deltafin::cuda {

inline std::string versionName(int version) {
  return std::to_string(version / 1000) + "." + std::to_string(version % 1000 / 10);
}

// Empty if the driver can start the toolkit's runtime, which any driver of the same major version or later can.
inline std::string driverProblem(int driver, int toolkit) {
  if (driver == 0) return "no NVIDIA driver is installed";
  if (driver / 1000 >= toolkit / 1000) return "";
  return "the NVIDIA driver supports CUDA " + versionName(driver) + ", but deltafin was built with " +
         versionName(toolkit) + "; update the driver";
}

// Empty unless `status`, from loading a kernel, means that the addon has no code that this driver can run on this GPU.
// A driver compiles PTX only of its own version or older, whatever the major version.
inline std::string kernelProblem(int status, int driver, int toolkit, const std::string& gpu, int architecture) {
  constexpr int kNoKernelImage = 209, kUnsupportedPtx = 222;
  const std::string rebuild = "rebuild on this machine with CUDA_ARCHS=" + std::to_string(architecture);
  if (status == kNoKernelImage) return "deltafin was built with no code for the " + gpu + "; " + rebuild;
  if (status != kUnsupportedPtx) return "";
  return "deltafin has no machine code for the " + gpu + ", and a driver for CUDA " + versionName(driver) +
         " cannot compile the PTX of CUDA " + versionName(toolkit) + " (error 222); update the driver, or " + rebuild;
}

}  // namespace deltafin::cuda
