#pragma once

/// Starts a function that runs before any static variable is set up, since one of those may compute a tensor.
#define BRIM_AT_STARTUP BRIM_STARTUP_NUMBER(__COUNTER__)

// Sources that are compiled together each need a name of their own.
#define BRIM_STARTUP_NUMBER(number) BRIM_STARTUP_FUNCTION(number)
#define BRIM_STARTUP_FUNCTION(number) [[gnu::constructor(101)]] static void at_startup_##number()
