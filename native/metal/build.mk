# The shaders are joined into one source, embedded, and compiled at start: only Xcode has the offline compiler.
METAL_SHADERS := $(addprefix metal/shaders/,prelude.metal arguments.h common.metal pointwise.metal norms.metal \
	weights.metal operands.metal products.metal recurrence.metal attention.metal routing.metal \
	selection.metal tiled-products.metal tiled-attention.metal)
METAL_OBJECTS := $(OBJECTS)/metal
METAL_PORTABLE := $(call objects_of,$(wildcard metal/*.cc))

ifeq ($(SYSTEM) $(MACHINE),Darwin arm64)
ADDONS += metal
endif

$(METAL_OBJECTS)/shaders.metal: $(METAL_SHADERS)
	@mkdir -p $(@D)
	awk 'FNR == 1 { print "#line 1 \"" FILENAME "\"" } { print }' $^ > $@

$(METAL_OBJECTS)/shaders.inc: $(METAL_OBJECTS)/shaders.metal
	{ echo 'R"METAL('; cat $<; echo ')METAL"'; } > $@

# fastMathEnabled is deprecated, but is the only switch before macOS 15.
$(METAL_OBJECTS)/host.mm.o: metal/host.mm $(METAL_OBJECTS)/shaders.inc
	$(CXX) $(COMMON_FLAGS) -fobjc-arc -Wno-deprecated-declarations -I$(METAL_OBJECTS) $(CXXFLAGS) -MMD -MP -c $< -o $@

$(BUILD)/metal.node: LIBRARIES := -framework Foundation -framework Metal
$(BUILD)/metal.node: $(GLUE) $(METAL_PORTABLE) $(METAL_OBJECTS)/host.mm.o
	$(LINK)
