/* Tells of a libibverbs that cannot have our devices, on stderr and in `softband why`. */
#pragma once

/* For code that lists the devices, and is not in a libibverbs that has our provider. */
void unreached_check_caller(const void *caller);
/* For those that call libc without us. It must come before they are unloaded. */
void unreached_check_bindings(void);
