# Read after native/Makefile. Links the addon glue and the backend's portable layer with the emulated device.
EMULATION := ../test/native/metal/emulation
EMULATED := $(BUILD)/test/native/metal

# Metal's attributes and pragmas mean nothing to C++, and no kernel uses all of its place.
$(EMULATED)/kernels.o: FILE_FLAGS := -O2 -fno-strict-aliasing -Wno-attributes -Wno-unknown-pragmas \
	-Wno-unused-parameter -fsanitize=alignment -fsanitize-undefined-trap-on-error -I$(METAL_OBJECTS) \
	$(shell grep -qw fma /proc/cpuinfo && echo -mfma)
$(EMULATED)/kernels.o: $(METAL_OBJECTS)/shaders.metal

$(EMULATED)/%.o: $(EMULATION)/%.cc
	@mkdir -p $(@D)
	$(CXX) $(COMMON_FLAGS) -I$(EMULATION) $(FILE_FLAGS) -MMD -MP -c $< -o $@

$(EMULATED)/metal.node: $(GLUE) $(METAL_PORTABLE) $(addprefix $(EMULATED)/,device.o kernels.o stacks.o threads.o)
	$(LINK)

-include $(wildcard $(EMULATED)/*.d)
