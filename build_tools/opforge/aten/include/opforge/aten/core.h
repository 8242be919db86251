// All of ATen's spelling that needs neither Python nor a GPU.
#pragma once

#include <opforge/aten/autograd.h>
#include <opforge/aten/library.h>
