// The order in which `selectKeys` ranks scores, shared by the backends that are written in C++.
#pragma once

#include "packing/portable.h"

namespace deltafin {

// An integer that sorts as the score does, with −0 equal to +0. NaN sorts beyond one infinity or the other.
HOST_DEVICE uint32_t rankOfScore(float score) {
  uint32_t bits;
  memcpy(&bits, &score, sizeof bits);
  return bits <= 0x80000000 ? bits | 0x80000000 : ~bits;
}

}  // namespace deltafin
