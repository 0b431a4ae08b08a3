# Read after native/Makefile, with BUILD=../build/test/native/packing so that these objects stay apart from the addons'.
PACKING_TESTS := ../test/native/packing
SANITIZERS := -O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all -Wno-psabi

$(BUILD)/fuzz: FILE_FLAGS := $(SANITIZERS)
$(BUILD)/fuzz: $(call objects_of,fuzz.cc) $(PACKING)
	$(CXX) -pthread $(SANITIZERS) $^ -o $@

vpath fuzz.cc $(PACKING_TESTS)
