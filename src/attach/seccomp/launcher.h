/*
 * SECCOMP_PROGRAM, which only softband starts:
 *
 *     exec-filtered PATH WORD...                           see LAUNCH_WORDS
 *     serve-filtered DIR FABRIC DOOR STAND-IN CHILD        see seccomp_exec_server
 */
#pragma once

int softband_seccomp_main(int argc, char **argv);
