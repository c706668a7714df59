/* For a parent that is to look like its child. */
#pragma once

/* Ends as a child with that wait status did: returns its exit status, or dies by its signal. */
int exit_status_as(int status);
