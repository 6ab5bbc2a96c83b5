#include "recurrence.h"

BRIM_PLUGIN(example::Recurrence)
