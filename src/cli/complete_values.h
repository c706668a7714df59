/* Prints what a synopsis's words stand for, in the lines that cli/complete.c describes. */
#pragma once

void complete_word(const char *prefix, const char *word);
/* `typed` is what follows `prefix` so far. Hosts and switches need a fabric that is up. */
void complete_pattern(const char *prefix, const char *pattern, const char *typed);
