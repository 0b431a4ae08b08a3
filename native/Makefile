# Builds each addon into ../build. scripts/build.js runs it and says where Node's headers are.
# A folder's build.mk adds its addon to ADDONS when this machine can build it.
BUILD ?= ../build
OBJECTS := $(BUILD)/objects
SYSTEM := $(shell uname -s)
MACHINE := $(shell uname -m)

WARNINGS := -Wall -Wextra $(if $(CI),-Werror)
# Contraction would let the compiler round one sum differently in a loop's body and its tail.
COMMON_FLAGS := -std=c++17 -O3 -fPIC -fvisibility=hidden -ffp-contract=off -pthread -I. $(WARNINGS)
NAPI_FLAGS := -DNAPI_VERSION=8 -DNAPI_CPP_EXCEPTIONS -DNODE_ADDON_API_CPP_EXCEPTIONS_ALL \
	-isystem "$(NODE_API_HEADERS)" -isystem "$(NODE_ADDON_API)"
SHARED_FLAGS := -shared -pthread $(if $(filter Darwin,$(SYSTEM)),-undefined dynamic_lookup)

objects_of = $(patsubst %,$(OBJECTS)/%.o,$(1))
# The host's packers and unpackers, with the checksum that they use.
PACKING := $(call objects_of,$(wildcard packing/*.cc) io/blocks.cc)
GLUE := $(call objects_of,$(wildcard addon/*.cc)) $(PACKING)

ADDONS :=
.DEFAULT_GOAL := all
.SECONDARY:
include $(wildcard */build.mk)

.PHONY: all
all: $(ADDONS:%=$(BUILD)/%.node)

$(OBJECTS)/%.cc.o: %.cc
	@mkdir -p $(@D)
	$(CXX) $(COMMON_FLAGS) $(NAPI_FLAGS) $(FILE_FLAGS) $(CXXFLAGS) -MMD -MP -c $< -o $@

# Renamed into place, so that a running engine keeps the file it has mapped.
LINK = $(CXX) $(SHARED_FLAGS) $^ $(LIBRARIES) $(LDFLAGS) -o $@.new && mv $@.new $@

-include $(shell find $(OBJECTS) -name '*.d' 2>/dev/null)
