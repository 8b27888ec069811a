#pragma once

#include "stand_in/emulator/include/vector_types.h"

// Of the thread that runs. The emulator sets them at each switch.
extern uint3 threadIdx;
extern uint3 blockIdx;
extern dim3 blockDim;
extern dim3 gridDim;

constexpr int warpSize = 32;
