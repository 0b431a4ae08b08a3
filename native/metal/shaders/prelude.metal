// The first lines of the shader source, which build.mk joins from this folder's files.
#include <metal_stdlib>
using namespace metal;

// Safe math still lets the compiler fuse a multiply and an add, and differently for each tile size.
#pragma METAL fp contract(off)
