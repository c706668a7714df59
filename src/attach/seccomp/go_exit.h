/*
 * Go exits by a system call of its own. Our work at exit would be skipped, and the program would be
 * taken for crashed. So the server holds that call, and has a thread of ours exit in its place.
 */
#pragma once

/* Starts that thread, if this is a Go program under the filter. */
void go_exit_follow(void);
