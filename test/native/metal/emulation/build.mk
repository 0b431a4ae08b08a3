# Read after native/Makefile. Links the addon glue and the backend's portable layer with the emulated device.
EMULATION := ../test/native/metal/emulation
EMULATED := $(BUILD)/test/native/metal
EMULATION_OBJECTS := $(addprefix $(EMULATED)/,kernels.o counted-kernels.o device.o launches.o stacks.o survey.o threads.o)

# `threadgroup` names both an address space, which C++ must drop, and an attribute, which would then not parse.
$(EMULATED)/shaders.h: $(METAL_OBJECTS)/shaders.metal
	@mkdir -p $(@D)
	sed 's/\[\[threadgroup(0)\]\]//' $< > $@

# Metal's attributes and pragmas mean nothing to C++, and no kernel uses all of its place.
KERNEL_FLAGS := -fno-strict-aliasing -Wno-attributes -Wno-unknown-pragmas -Wno-unused-parameter -I$(EMULATED) \
	$(shell grep -qw fma /proc/cpuinfo && echo -mfma)
$(EMULATED)/kernels.o: FILE_FLAGS := $(KERNEL_FLAGS) -O2 -fsanitize=alignment -fsanitize-undefined-trap-on-error
$(EMULATED)/counted-kernels.o: FILE_FLAGS := $(KERNEL_FLAGS) -O2 -DCOUNTED -fsanitize=thread
$(EMULATED)/kernels.o $(EMULATED)/counted-kernels.o: $(EMULATED)/shaders.h

COMPILE_EMULATION = mkdir -p $(@D) && $(CXX) $(COMMON_FLAGS) -I$(EMULATION) $(FILE_FLAGS) -MMD -MP -c $< -o $@

$(EMULATED)/%.o: $(EMULATION)/%.cc
	$(COMPILE_EMULATION)

$(EMULATED)/counted-kernels.o: $(EMULATION)/kernels.cc
	$(COMPILE_EMULATION)

$(EMULATED)/metal.node: $(GLUE) $(METAL_PORTABLE) $(EMULATION_OBJECTS)
	$(LINK)

-include $(wildcard $(EMULATED)/*.d)
