/* Becomes the demo's script, which lies with our libraries. */
#include "cli/cli.h"
#include "cli/run_environment.h"

#include <stdlib.h>
#include <unistd.h>

int cmd_demo(int argc, char **argv)
{
	char script[PATH_MAX], program[PATH_MAX];
	struct error err;

	if (argc > 1)
		return cli_usage("demo", "unexpected '%s'", argv[1]);
	if (!realpath("/proc/self/exe", program))
		return cli_fail("cannot find this program through /proc/self/exe: %m");
	if (run_find_library("demo.sh", script, &err) < 0)
		return cli_fail("%s", err.text);
	execlp("bash", "bash", script, program, NULL);
	return cli_fail("cannot run bash: %m");
}
