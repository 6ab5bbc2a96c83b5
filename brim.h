#pragma once

#include "brim/framework/allocator.h"
#include "brim/framework/error.h"
#include "brim/framework/invoke.h"
#include "brim/framework/setting.h"
#include "brim/framework/tensor.h"
#include "brim/framework/tensor_files.h"
#include "brim/framework/threads.h"

#include "brim/ops/convolution.h"
#include "brim/ops/creation.h"
#include "brim/ops/elementwise.h"
#include "brim/ops/matmul.h"
#include "brim/ops/max_pool.h"
#include "brim/ops/normalize.h"
#include "brim/ops/random.h"
#include "brim/ops/reduce.h"
#include "brim/ops/shape.h"
#include "brim/ops/softmax.h"

#include "brim/autograd/autograd.h"
