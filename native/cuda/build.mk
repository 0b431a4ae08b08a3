# The CUDA addon, built wherever nvcc is found. The runtime is linked in, so the addon loads without a driver.
NVCC ?= $(firstword $(shell command -v nvcc) $(wildcard /usr/local/cuda/bin/nvcc))

ifneq ($(NVCC),)
ADDONS += cuda

# Machine code for each installed GPU that nvcc knows, or for Hopper. The driver compiles the PTX for any other.
INSTALLED_GPUS := $(shell nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null | tr -d .)
KNOWN_GPUS := $(filter-out 5% 6% 7%,$(patsubst sm_%,%,$(shell $(NVCC) --list-gpu-code 2>/dev/null)))
CUDA_ARCHS ?= $(or $(sort $(filter $(KNOWN_GPUS),$(INSTALLED_GPUS))),90)

# The kernels take __grid_constant__ parameters, which came with CUDA 11.7.
CUDA_RELEASE := $(shell $(NVCC) --version | sed -n 's/.*release \([0-9]*\.[0-9]*\).*/\1/p')
CUDA_IS_TOO_OLD := $(filter 7.% 8.% 9.% 10.% 11.0 11.1 11.2 11.3 11.4 11.5 11.6,$(CUDA_RELEASE))

# As on the host, only the source may fuse a multiply and an add.
CUDA_FLAGS := -std=c++17 -O3 -I. --fmad=false --extended-lambda -Xcompiler -fPIC,-fvisibility=hidden \
	$(addprefix -Xcompiler ,$(WARNINGS)) $(if $(CI),-Werror all-warnings) \
	$(foreach arch,$(CUDA_ARCHS),-gencode arch=compute_80,code=sm_$(arch)) -gencode arch=compute_80,code=compute_80

$(OBJECTS)/%.cu.o: %.cu
	$(if $(CUDA_IS_TOO_OLD),$(error the CUDA backend needs toolkit 11.7 or later, but $(NVCC) is $(CUDA_RELEASE); set NVCC to a newer one))
	@mkdir -p $(@D)
	$(NVCC) $(CUDA_FLAGS) $(NVCCFLAGS) -MMD -MP -c $< -o $@

$(BUILD)/cuda.node: $(GLUE) $(call objects_of,$(wildcard cuda/*.cu))
	$(NVCC) -shared --cudart static --no-device-link -Wno-deprecated-gpu-targets $^ -o $@.new && mv $@.new $@
endif
