#include "attach/seccomp/launcher.h"

int main(int argc, char **argv)
{
	return softband_seccomp_main(argc, argv);
}
