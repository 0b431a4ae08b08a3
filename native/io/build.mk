ADDONS += io
$(BUILD)/io.node: LIBRARIES := $(if $(filter Linux,$(SYSTEM)),-ldl)
$(BUILD)/io.node: $(call objects_of,$(wildcard io/*.cc)) $(PACKING)
	$(LINK)
