// The host's packers and unpackers as JavaScript functions. model/packing/addon.ts declares them.
#pragma once

#include <js_native_api.h>

namespace deltafin::addon {

// An object that holds the functions.
napi_value packingFunctions(napi_env env);

}  // namespace deltafin::addon
