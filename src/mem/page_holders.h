/* Who else knows this process's pages by more than their addresses. */
#pragma once

#include "base/util.h"

/*
 * False only if nothing in the kernel can be keeping a page for later: no asynchronous I/O, no
 * device, no locked memory and no userfaultfd. It holds for as long as all threads are stopped.
 */
bool pages_may_have_holders(void);
