#pragma once

#include "braze/compile.h"
#include "braze/layers.h"
#include "braze/model.h"
#include "braze/pointwise.h"
