/* The machine goes by its host's name, which is how launchers and MPIs tell hosts apart. */
#include "attach/real.h"
#include "base/text.h"
#include "subnet/directory.h"
#include "subnet/environment.h"

#include <string.h>

static const char *login_host(void)
{
	return environment_get(ENV_LOGIN) ? environment_get(ENV_HOST) : NULL;
}

EXPORT int uname(struct utsname *names)
{
	const char *host = login_host();
	const int result = real()->uname(names);

	if (result == 0 && host)
		text_copy(names->nodename, sizeof(names->nodename), host);
	return result;
}

EXPORT int gethostname(char *name, size_t room)
{
	const char *host = login_host();

	if (!host)
		return real()->gethostname(name, room);
	memcpy(name, host, MIN(room, strlen(host) + 1));
	return strlen(host) < room ? 0 : (int)libc_result(-ENAMETOOLONG);
}

EXPORT int __gethostname_chk(char *name, size_t room, size_t real_room)
{
	return room <= real_room ? gethostname(name, room)
	                         : real()->__gethostname_chk(name, room, real_room);
}
