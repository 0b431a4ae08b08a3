# Read after native/Makefile. The programs are made with the cross compiler and BUILD=../build/test/native/arm64, and
# neon.node with this machine's compiler.
BRIDGE := ../test/native/arm64/bridge

$(BUILD)/server: $(BRIDGE)/server.cc $(BRIDGE)/wire.h $(call objects_of,$(wildcard cpu/*.cc)) $(PACKING)
	$(CXX) $(COMMON_FLAGS) -O1 -static $(filter-out %.h,$^) -o $@

$(BUILD)/checksum: $(BRIDGE)/checksum.cc $(call objects_of,io/blocks.cc io/direct_file.cc)
	$(CXX) $(COMMON_FLAGS) -static $^ -o $@

$(BUILD)/test/neon.node: $(BRIDGE)/client.cc $(BRIDGE)/wire.h $(GLUE)
	@mkdir -p $(@D)
	$(CXX) $(COMMON_FLAGS) -O1 $(SHARED_FLAGS) $(filter-out %.h,$^) -o $@
