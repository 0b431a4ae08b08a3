// Packs, checks and unpacks a matrix of BF16 values on the host. Any thread may call these, with any alignment.
#pragma once

#include <cstddef>
#include <cstdint>

namespace deltafin::packing {

// Returns the packed size, or 0 if that is not below the raw size or exceeds `room`. `threads` changes no byte.
size_t packWeights(const uint8_t* raw, size_t values, uint8_t* packed, size_t room, int threads);

// Whether these are exactly the bytes of a packed matrix of so many values, by their header and their checksum.
bool isSoundPackedWeights(const uint8_t* packed, size_t bytes, size_t values);

// Returns false, and writes nothing, unless the bytes are sound.
bool unpackWeights(const uint8_t* packed, size_t bytes, uint8_t* raw, size_t values);

}  // namespace deltafin::packing
