// Packs and unpacks one block of an expert on the host. Any thread may call these, with any alignment.
// A block's size is a multiple of 16 bytes, and its raw and packed forms do not overlap.
#pragma once

#include <cstddef>
#include <cstdint>

namespace deltafin::packing {

// Turns each MXFP4 weight of −0 into +0. `folded` may be `weights`.
void foldZeros(const uint8_t* weights, size_t bytes, uint8_t* folded);

// Folds the zeros of a block of weights. Returns the packed size, a multiple of 16, or 0 if that is not below the raw
// size or exceeds `room`.
size_t packExpertBlock(const uint8_t* block, size_t blockBytes, bool isScales, uint8_t* packed, size_t room);

// Returns false if the bytes are damaged, or are not a packed block of this size. `block` then holds anything.
bool unpackExpertBlock(const uint8_t* packed, size_t packedBytes, uint8_t* block, size_t blockBytes);

}  // namespace deltafin::packing
